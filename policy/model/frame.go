package model

// Frame is a frame with what a tc hook knows of it besides. A tag that VLAN
// offload has stripped belongs back in Data.
type Frame struct {
	Data []byte
	// Length is more than len(Data) if only the frame's start was captured.
	Length int
	// EtherType, unless 0, says that there is no Ethernet header, and what Data starts with.
	EtherType uint16
	// SegmentSize, unless 0, says that the frame is merged (GSO, GRO) from segments
	// with this many bytes behind the transport header. The last may have fewer.
	SegmentSize int
	// Mark is the firewall mark.
	Mark uint32
}

// wire is what a frame amounts to once it is cut into segments.
type wire struct {
	segments, bytes int
	// fullSegment is the length of each but the last.
	fullSegment int
}

func unmerged(length int) wire { return wire{segments: 1, bytes: length, fullSegment: length} }

// segmented repeats the headers for each piece of the payload.
func segmented(length, headers, segmentSize int) wire {
	if segmentSize <= 0 || length-headers <= segmentSize {
		return unmerged(length)
	}
	n := (length - headers + segmentSize - 1) / segmentSize
	return wire{segments: n, bytes: length + (n-1)*headers, fullSegment: headers + segmentSize}
}

// cost is what a frame asks of a meter.
type cost struct {
	tokens uint64
	// A merged frame cannot be split, and may cost more than a meter ever holds. It
	// then fits a meter that is unused, and leaves a debt.
	merged bool
}
