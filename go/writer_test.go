package unisono

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"unsafe"

	"unisono/internal/counter"
)

// Offsets as the specification gives them, so that they also check the reader's structs.
const (
	atVersion, atSequence, atSlots, slotSize = 8, 128, 256, 512

	atBase, atEarliest, atEstimate, atLatest = 0, 8, 24, 40
	atHorizon, atTailGrowth, atExpiry        = 56, 64, 72
	atCommitted, atSlew, atTail              = 80, 104, 128
	atTimeline, atState, atIdentity          = 160, 168, 184
	atOffset, atOffsetIsKnown                = 192, 200
	atUTC, atUTCDisputed                     = 256, 344
)

const (
	one   = 1 << 48 // A slope of a nanosecond per tick
	never = 1 << 62
)

// fields are a slot's words by their offsets.
type fields map[int]uint64

func (f fields) with(changes fields) fields {
	merged := fields{}
	for _, from := range []fields{f, changes} {
		for at, value := range from {
			merged[at] = value
		}
	}
	return merged
}

// writer stands in for the daemon.
type writer struct {
	dir, path string
	memory    []byte
	local     uint64
}

func newWriter(t testing.TB, dir string) *writer {
	w := &writer{dir: dir, path: filepath.Join(dir, "page")}
	file, err := os.Create(w.path + ".new")
	must(t, err)
	defer file.Close()
	must(t, file.Truncate(minPageLength))
	w.memory, err = syscall.Mmap(int(file.Fd()), 0, 4096, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	must(t, err)
	t.Cleanup(func() { syscall.Munmap(w.memory) })
	local, err := localIdentity()
	must(t, err)
	w.local = uint64(local)
	w.writeHeader()
	must(t, os.Rename(file.Name(), w.path))
	return w
}

func (w *writer) writeHeader() {
	copy(w.memory, "unisono\x00")
	w.word(atVersion).Store(1)
}

func (w *writer) word(at int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&w.memory[at]))
}

// publish fills in a serving record of timeline 7 on the raw clock, unless the fields say otherwise.
func (w *writer) publish(f fields) {
	f = fields{atTimeline: 7, atState: 1, atIdentity: w.local | counter.Raw, atOffsetIsKnown: 1}.with(f)
	slot := atSlots + slotSize*int(^w.word(atSequence).Load()&1)
	for at := 0; at < slotSize; at += 8 {
		w.word(slot + at).Store(f[at])
	}
	w.word(atSequence).Add(1)
}

func (w *writer) open(t testing.TB) *Clock {
	clock, err := Open(w.dir)
	must(t, err)
	t.Cleanup(func() { clock.Close() })
	return clock
}

// steady holds from tick 1,000, is overdue from 2,000 and expires at 11,000.
// Until it is overdue, a read gives the ticks plus a million, ±10.
var steady = fields{
	atBase: 1000, atHorizon: 1000, atExpiry: 10_000, atTailGrowth: one / 100,
	atEarliest: 1_000_990, atEarliest + 8: one,
	atEstimate: 1_001_000, atEstimate + 8: one,
	atLatest: 1_001_010, atLatest + 8: one,
	atCommitted: 1000, atCommitted + 8: 1_001_000, atCommitted + 16: one,
	atSlew: never, atTail: never,
}

// lasting is steady for as long as any real counter runs.
var lasting = steady.with(fields{atHorizon: never, atExpiry: never})

// fakeRaw is the raw clock until the test ends.
type fakeRaw struct {
	ns, offset      int64
	offsetIsUnknown bool
}

func stopRawAt(t testing.TB, ns int64) *fakeRaw {
	raw := &fakeRaw{ns: ns}
	replaceRaw(t, func() (int64, int64, bool) { return raw.ns, raw.offset, !raw.offsetIsUnknown })
	return raw
}

func replaceRaw(t testing.TB, read func() (int64, int64, bool)) {
	original := counter.ReadRaw
	counter.ReadRaw = read
	t.Cleanup(func() { counter.ReadRaw = original })
}

func serving(t testing.TB, f fields) (*writer, *Clock) {
	w := newWriter(t, t.TempDir())
	w.publish(f)
	return w, w.open(t)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectTime(t *testing.T, read func() (Time, error), want Time) {
	t.Helper()
	if got, err := read(); got != want || err != nil {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}

func expectError(t *testing.T, read func() (Time, error), want error) {
	t.Helper()
	if got, err := read(); got != (Time{}) || !errors.Is(err, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}
