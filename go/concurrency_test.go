package unisono

import (
	"bytes"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"unisono/internal/counter"
)

// flat gives the time n at every tick, on timeline n, so a mixture of two records shows.
func flat(w *writer, n uint64) fields {
	return fields{
		atIdentity: w.local | counter.CPU, atHorizon: never, atExpiry: never, atSlew: never, atTail: never,
		atEarliest: n - 1, atCommitted + 8: n, atLatest: n + 1, atTimeline: n,
	}
}

// readWhile has several goroutines read flat records until work returns.
func readWhile(t *testing.T, clock *Clock, allowed func(error) bool, work func()) {
	var done atomic.Bool
	var started, ended sync.WaitGroup
	for i := 0; i < 3; i++ {
		started.Add(1)
		ended.Add(1)
		go func() {
			defer ended.Done()
			started.Done()
			for last := int64(0); !done.Load(); {
				now, err := clock.Now()
				if n := now.Estimate; err == nil && n >= last && now == (Time{n - 1, n, n + 1, uint64(n)}) {
					last = n
				} else if err == nil || !allowed(err) {
					t.Errorf("got %v and %v after %d", now, err, last)
					return
				}
			}
		}()
	}
	defer ended.Wait()
	defer done.Store(true)
	started.Wait()
	work()
}

func TestNoReadIsTorn(t *testing.T) {
	w := newWriter(t, t.TempDir())
	w.publish(flat(w, 1))
	readWhile(t, w.open(t), func(error) bool { return false }, func() {
		for n := uint64(2); n < 30_000; n++ {
			w.publish(flat(w, n))
		}
	})
}

func TestAReadStartsAgainIfThePageChangesBeforeItHasTheCounter(t *testing.T) {
	w, clock := serving(t, steady)
	var once sync.Once
	replaceRaw(t, func() (int64, int64, bool) {
		once.Do(func() { w.publish(steady.with(fields{atState: 2})) })
		return 1500, 0, true
	})
	expectError(t, clock.Now, ErrWithdrawn)
}

func TestAReadGivesUpIfThePageNeverHoldsStill(t *testing.T) {
	w, clock := serving(t, steady)
	replaceRaw(t, func() (int64, int64, bool) {
		w.publish(steady)
		return 1500, 0, true
	})
	expectError(t, clock.Now, ErrForeign)
}

func TestPagesMayBeReplacedAndClosedUnderReadersAndAreThenUnmapped(t *testing.T) {
	dir := t.TempDir()
	t.Run("reading", func(t *testing.T) {
		w := newWriter(t, dir)
		w.publish(flat(w, 1))
		clock := w.open(t)
		// A reader that races a rename can find the old file with no link, which is a deleted page.
		readWhile(t, clock, func(err error) bool { return err == ErrClosed || err == ErrNoPage }, func() {
			for n := uint64(2); n < 20; n++ {
				next := newWriter(t, dir)
				next.publish(flat(next, n))
				w.publish(flat(w, n).with(fields{atState: 2}))
				w = next
				expectTime(t, clock.Now, Time{int64(n - 1), int64(n), int64(n + 1), n})
				runtime.GC()
			}
			must(t, clock.Close())
			runtime.GC()
		})
		expectError(t, clock.Now, ErrClosed)
	})
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		runtime.GC()
		maps, err := os.ReadFile("/proc/self/maps")
		must(t, err)
		if !bytes.Contains(maps, []byte(dir)) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("pages are still mapped:\n%s", maps)
		}
	}
}
