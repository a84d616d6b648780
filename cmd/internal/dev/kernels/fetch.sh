# Makes vmlinuz and base.cpio in the current folder, from Debian's packages for
# architecture $1 and the kernel that package $2 depends on. apt works on lists of
# its own here, so nothing is installed and the host's dpkg is left alone.
arch=$1 metapackage=$2

modules='veth bridge stp llc tun 8021q garp mrp sch_ingress cls_matchall act_police
	virtio virtio_ring virtio_pci virtio_pci_modern_dev virtio_pci_legacy_dev
	virtio_net net_failover failover dimlib'

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch"/{lists/partial,archives/partial,kernel,root/{dev,proc,sys,tmp,run,var,sbin,lib/modules}}
apt=(-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o Debug::NoLocking=true
	-o "Dir::State::Lists=$scratch/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$scratch")

# A third party's source may lack this architecture; a missing kernel shows below.
apt-get "${apt[@]}" update || true
image=$(apt-cache "${apt[@]}" depends "$metapackage" | awk '$1 == "Depends:" && $2 ~ /^linux-image/ { print $2 }')
apt-get "${apt[@]}" install --download-only --no-install-recommends --yes busybox-static iproute2
(cd "$scratch" && apt-get "${apt[@]}" download "${image:?no kernel behind $metapackage}")

for package in "$scratch"/archives/*.deb; do
	dpkg-deb --extract "$package" "$scratch/root"
done
rm -rf "$scratch/root/usr/share"

dpkg-deb --extract "$scratch"/linux-image-*.deb "$scratch/kernel"
into=$scratch/root/lib/modules/${image#linux-image-}
mkdir "$into"
for module in $modules; do
	# Those that are not found are built into this kernel.
	find "$scratch/kernel" -name "$module.ko*" -exec cp {} "$into" \;
done
find "$into" -name '*.xz' -exec unxz {} +

(cd "$scratch/root" && find . | cpio --quiet --create --format=newc --owner=0:0) >base.cpio
cp "$scratch"/kernel/boot/vmlinuz-* vmlinuz
