package metrics

// File tells whether a hook has the policy in the file that it follows.
type File struct {
	Hook    string
	Applied bool
	// Vacant tells that Hook is a pattern with no device, and so lacks no policer.
	Vacant bool
}

func putFiles(s *sink, files []File) {
	s.begin(gauge("file_applied", "1 if policer run has applied its file as it is now, 0 if it could not.", nil))
	for _, f := range files {
		s.common = labelsOf(f.Hook)
		s.flag(f.Applied)
	}
}
