package unisono

import (
	"context"
	"fmt"
	"sync/atomic"

	"unisono/internal/counter"
)

// Clock reads one daemon's page. Goroutines may share it.
// It works again by itself after the daemon restarts, also if the page was deleted and created again.
type Clock struct {
	dir runDir
	// page is nil once the clock is closed.
	page atomic.Pointer[page]
}

// Open opens the page in a daemon's run directory.
// It succeeds before the daemon has synchronized: reads fail until it has.
func Open(dir string) (*Clock, error) {
	in, err := newRunDir(dir)
	if err != nil {
		return nil, err
	}
	p, err := in.openPage()
	if reason, ok := err.(Error); ok {
		return nil, fmt.Errorf("%w (%s)", reason, in.pagePath())
	} else if err != nil {
		return nil, err
	}
	// Now, since the process may be about to give up /proc.
	counter.LearnNamespace()
	c := &Clock{dir: in}
	c.page.Store(p)
	return c, nil
}

// OpenDefault opens the page in $UNISONO_RUN_DIR, else in /run/unisono if that exists, else in
// /dev/shm/unisono-UID. The last is refused if it is another user's, world-writable or a link.
func OpenDefault() (*Clock, error) {
	return Open(defaultRunDir())
}

// Close makes later calls fail with ErrClosed. Other goroutines may still be reading.
// The page is unmapped when the garbage collector next finds it unused.
func (c *Clock) Close() error {
	if c.page.Swap(nil) == nil {
		return ErrClosed
	}
	return nil
}

// Now gives an interval that holds cluster time at some instant during the call.
// On one host and timeline its estimate never decreases.
func (c *Clock) Now() (Time, error) {
	return c.read(false)
}

// NowUTC gives an interval that holds UTC, as far as the references' own sources are right.
// Its timeline is 0, and its estimate may decrease.
func (c *Clock) NowUTC() (Time, error) {
	return c.read(true)
}

// WaitUntilPast is commit wait: it gives the first read that is definitely after t, which may be
// of the cluster or of UTC. It fails if a read does, or with ctx.Err() if ctx ends first.
func (c *Clock) WaitUntilPast(ctx context.Context, t Time) (Time, error) {
	return waitUntilPast(ctx, t, func() (Time, error) { return c.read(t.Timeline == utcTimeline) })
}

func (c *Clock) read(utc bool) (Time, error) {
	for attempt := 0; attempt < maxAttempts; attempt++ {
		p := c.page.Load()
		if p == nil {
			return Time{}, ErrClosed
		}
		var r record
		var now Time
		err := p.load(&r, utc)
		if err == nil {
			now, err = r.evaluate(utc)
		}
		if err == nil && (!r.isOverdue() || p.wasCheckedLately(&r)) {
			return now, nil
		}

		// The daemon may have moved on to another file.
		current, pathErr := c.dir.currentPage(p)
		if current == p && err == ErrOtherBoot && p.bootHasChanged() {
			current, pathErr = c.dir.openPage()
		}
		if pathErr != nil {
			return Time{}, pathErr
		}
		if current == p {
			if err == nil {
				p.checkedAt.Store(r.ticks)
			}
			return now, err
		}
		// If this fails, another goroutine has replaced the page or closed the clock.
		c.page.CompareAndSwap(p, current)
	}
	return Time{}, ErrForeign
}
