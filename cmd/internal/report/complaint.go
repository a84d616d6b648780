package report

// Complaint is the failure that was told last, or empty.
type Complaint string

// Tell passes a failure on once, however long it lasts. nil ends it.
func (c *Complaint) Tell(failed func(error), err error) {
	switch {
	case err == nil:
		*c = ""
	case err.Error() != string(*c):
		*c = Complaint(err.Error())
		failed(err)
	}
}
