package unisono

import "sync/atomic"

const (
	pageMagic     = 0x006f6e6f73696e75 // "unisono\0", little-endian
	pageVersion   = 1
	minPageLength = 200_704
)

// word is a field of the page, which the daemon may write at any moment.
// Go orders all atomic loads, so they stand for the specification's fences too.
type word uint64

func (w *word) load() uint64 { return atomic.LoadUint64((*uint64)(w)) }

// head is the start of the page. The rest serves conversions, which this package does not offer.
type head struct {
	magic, version word
	_              [14]word
	sequence       word
	_              [15]word
	slots          [2]slot
}

type slot struct {
	fit                   fitWords
	curve                 [3]segmentWords
	_                     word // Plain span
	timeline, state       word
	_                     word // Reach
	identity              word
	offset, offsetIsKnown word
	_                     [6]word
	utc                   fitWords
	_                     word // Plain span of UTC
	utcDisputed           word
	_                     [20]word
}

type fitWords struct {
	base                        word
	earliest, estimate, latest  lineWords
	horizon, tailGrowth, expiry word
}

type segmentWords struct {
	start word
	line  lineWords
}

type lineWords struct{ time, slope word }

func (w *lineWords) load() line {
	return line{int64(w.time.load()), w.slope.load()}
}

func (w *fitWords) loadInto(f *fit) {
	f.base = w.base.load()
	f.earliest, f.estimate, f.latest = w.earliest.load(), w.estimate.load(), w.latest.load()
	f.horizon, f.tailGrowth, f.expiry = w.horizon.load(), w.tailGrowth.load(), w.expiry.load()
}

func (s *slot) loadInto(r *record, utc bool) {
	s.fit.loadInto(&r.fit)
	r.timeline, r.state = s.timeline.load(), s.state.load()
	if utc {
		s.utc.loadInto(&r.utc)
		r.utcDisputed = s.utcDisputed.load() != 0
		return
	}
	for i := range s.curve {
		r.curve[i].start, r.curve[i].line = s.curve[i].start.load(), s.curve[i].line.load()
	}
}
