package metrics

// FileApplied tells whether a hook has the policy in the file that it follows.
func FileApplied(hook string, applied bool) Gauge {
	g := Gauge{Name: "file_applied", Help: "1 if policer run has applied its file as it is now, 0 if it could not.", Hook: hook}
	if applied {
		g.Value = 1
	}
	return g
}
