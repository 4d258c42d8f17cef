package unisono

import "math/bits"

const slopeFractionBits = 48

type line struct {
	time  int64
	slope uint64
}

type fit struct {
	base                        uint64
	earliest, estimate, latest  line
	horizon, tailGrowth, expiry uint64
}

type segment struct {
	start uint64
	line
}

// record is a private copy of a slot, with a counter reading from while that slot was current.
type record struct {
	ticks, state, timeline uint64
	fit                    fit
	curve                  [3]segment
	// These two are copied only for a read of UTC.
	utc         fit
	utcDisputed bool
}

const (
	stateNotSynchronized = 0
	stateServing         = 1
)

func (r *record) evaluate(utc bool) (Time, error) {
	switch {
	case r.state == stateNotSynchronized:
		return Time{}, ErrNotSynchronized
	case r.state != stateServing:
		return Time{}, ErrWithdrawn
	case !r.fit.holdsAt(r.ticks):
		return Time{}, ErrExpired
	case utc:
		return r.evaluateUTC()
	}
	return r.fit.evaluate(r.ticks, r.segment(), r.timeline)
}

func (r *record) segment() segment {
	for i := len(r.curve) - 1; i >= 0; i-- {
		if r.curve[i].start <= r.ticks {
			return r.curve[i]
		}
	}
	// The curve is flat until it starts.
	return segment{r.ticks, r.curve[0].line}
}

func (r *record) evaluateUTC() (Time, error) {
	switch {
	case r.utc.holdsAt(r.ticks):
		return r.utc.evaluate(r.ticks, segment{r.utc.base, r.utc.estimate}, utcTimeline)
	case r.utcDisputed:
		return Time{}, ErrUTCDisputed
	}
	return Time{}, ErrNoUTC
}

// isOverdue reports whether a running daemon should have replaced the record by now.
func (r *record) isOverdue() bool {
	return r.ticks-r.fit.base >= r.fit.horizon
}

func (f *fit) holdsAt(ticks uint64) bool {
	return ticks >= f.base && ticks-f.base < f.expiry
}

func (f *fit) evaluate(ticks uint64, s segment, timeline uint64) (Time, error) {
	var c checked
	age := ticks - f.base
	estimate := c.add(s.time, c.down(ticks-s.start, s.slope))
	earliest := c.add(f.earliest.time, c.down(age, f.earliest.slope))
	latest := c.add(f.latest.time, c.up(age, f.latest.slope))
	if age > f.horizon {
		growth := c.up(age-f.horizon, f.tailGrowth)
		earliest, latest = c.add(earliest, -growth), c.add(latest, growth)
	}
	if c.overflow != 0 {
		return Time{}, ErrForeign
	}
	if earliest > estimate {
		earliest = estimate
	}
	if latest < estimate {
		latest = estimate
	}
	return Time{earliest, estimate, latest, timeline}, nil
}

// checked is arithmetic that remembers an overflow, which only a damaged page can cause.
type checked struct{ overflow uint64 }

func (c *checked) add(a, b int64) int64 {
	sum := a + b
	c.overflow |= uint64((a^sum)&(b^sum)) >> 63
	return sum
}

func (c *checked) down(ticks, slope uint64) int64 {
	return c.nanoseconds(bits.Mul64(ticks, slope))
}

func (c *checked) up(ticks, slope uint64) int64 {
	high, low := bits.Mul64(ticks, slope)
	low, carry := bits.Add64(low, 1<<slopeFractionBits-1, 0)
	return c.nanoseconds(high+carry, low)
}

func (c *checked) nanoseconds(high, low uint64) int64 {
	c.overflow |= high >> (slopeFractionBits - 1)
	return int64(high<<(64-slopeFractionBits) | low>>slopeFractionBits)
}
