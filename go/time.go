package unisono

// Time is an interval that holds cluster time or UTC, in nanoseconds since the Unix epoch.
// Earliest <= Estimate <= Latest.
type Time struct {
	Earliest, Estimate, Latest int64
	// Timeline is 0 for UTC. Times of different timelines cannot be compared.
	Timeline uint64
}

const utcTimeline = 0

// DefinitelyBefore reports whether t certainly came before u. It is never true across timelines.
func (t Time) DefinitelyBefore(u Time) bool {
	return t.Timeline == u.Timeline && t.Latest < u.Earliest
}

// DefinitelyAfter reports whether t certainly came after u. It is never true across timelines.
func (t Time) DefinitelyAfter(u Time) bool {
	return u.DefinitelyBefore(t)
}
