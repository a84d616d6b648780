// Package image writes a container image of static programs, with no base and no container tool.
package image

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing/fstest"
)

// Image has its programs in /usr/bin.
type Image struct {
	// Name is as in localhost/policer:1.2.3.
	Name, Arch string
	// Programs are the paths to copy, by their names in the image.
	Programs   map[string]string
	Entrypoint []string
}

// Policer is the project's own image.
func Policer(version, arch, policer, plugin string) Image {
	return Image{
		Name: "localhost/policer:" + version, Arch: arch,
		Programs: map[string]string{"policer": policer, "policer-cni": plugin}, Entrypoint: []string{"policer"},
	}
}

// These types are from the OCI image specification.
type (
	descriptor struct {
		MediaType   string            `json:"mediaType"`
		Digest      string            `json:"digest"`
		Size        int               `json:"size"`
		Annotations map[string]string `json:"annotations,omitzero"`
	}
	// listing is a manifest or an index.
	listing struct {
		SchemaVersion int          `json:"schemaVersion"`
		MediaType     string       `json:"mediaType"`
		Config        descriptor   `json:"config,omitzero"`
		Layers        []descriptor `json:"layers,omitzero"`
		Manifests     []descriptor `json:"manifests,omitzero"`
	}
	configuration struct {
		Architecture string                             `json:"architecture"`
		OS           string                             `json:"os"`
		Config       struct{ Entrypoint, Env []string } `json:"config"`
		RootFS       struct {
			Type    string   `json:"type"`
			DiffIDs []string `json:"diff_ids"`
		} `json:"rootfs"`
	}
)

// dockerManifest is what "docker load" reads in place of the index.
type dockerManifest struct {
	Config           string
	RepoTags, Layers []string
}

const (
	manifestType = "application/vnd.oci.image.manifest.v1+json"
	indexType    = "application/vnd.oci.image.index.v1+json"
)

// Save writes an OCI archive, which is the same for the same programs.
func (i Image) Save(path string) error {
	root := fstest.MapFS{}
	for name, source := range i.Programs {
		program, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		root["usr/bin/"+name] = &fstest.MapFile{Data: program, Mode: 0o755}
	}
	files, err := tarOf(root)
	if err != nil {
		return err
	}
	archive := layout{}
	layer := archive.blob("application/vnd.oci.image.layer.v1.tar", files)
	c := configuration{Architecture: i.Arch, OS: "linux"}
	c.Config.Entrypoint, c.Config.Env = i.Entrypoint, []string{"PATH=/usr/bin"}
	c.RootFS.Type, c.RootFS.DiffIDs = "layers", []string{layer.Digest}
	config := archive.blob("application/vnd.oci.image.config.v1+json", jsonOf(c))
	manifest := archive.blob(manifestType, jsonOf(listing{SchemaVersion: 2, MediaType: manifestType, Config: config, Layers: []descriptor{layer}}))
	manifest.Annotations = map[string]string{"io.containerd.image.name": i.Name, "org.opencontainers.image.ref.name": i.Name}

	archive.put("oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`))
	archive.put("index.json", jsonOf(listing{SchemaVersion: 2, MediaType: indexType, Manifests: []descriptor{manifest}}))
	archive.put("manifest.json", jsonOf([]dockerManifest{{config.path(), []string{i.Name}, []string{layer.path()}}}))
	whole, err := tarOf(fstest.MapFS(archive))
	if err != nil {
		return err
	}
	return os.WriteFile(path, whole, 0o644)
}

type layout fstest.MapFS

func (l layout) put(path string, content []byte) {
	l[path] = &fstest.MapFile{Data: content, Mode: 0o644}
}

func (l layout) blob(mediaType string, content []byte) descriptor {
	d := descriptor{MediaType: mediaType, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(content)), Size: len(content)}
	l.put(d.path(), content)
	return d
}

func (d descriptor) path() string { return "blobs/" + strings.Replace(d.Digest, ":", "/", 1) }

func jsonOf[T listing | configuration | []dockerManifest](document T) []byte {
	text, _ := json.Marshal(document) // these types always can be
	return text
}

func tarOf(files fs.FS) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := w.AddFS(files); err != nil {
		return nil, err
	}
	err := w.Close()
	return archive.Bytes(), err
}
