package unisono

import (
	"context"
	"runtime"
	"time"
)

const (
	// A sleep would overshoot a wait as short as this.
	spinLength = 100 * time.Microsecond
	// A long wait must still notice a withdrawal, a new timeline or Close.
	maxSleep = 100 * time.Millisecond
)

func waitUntilPast(ctx context.Context, t Time, read func() (Time, error)) (Time, error) {
	// A failed read gives this, and it would pass for UTC in 1970.
	if t == (Time{}) {
		return Time{}, ErrZeroTime
	}
	for {
		// Before the read, so that a goroutine that was descheduled does not give up on a time long past.
		ended := ctx.Err()
		now, err := read()
		switch {
		case err != nil:
			return Time{}, err
		case now.Timeline != t.Timeline:
			return Time{}, ErrOtherTimeline
		case now.DefinitelyAfter(t):
			return now, nil
		case ended != nil:
			return Time{}, ended
		}
		// Unsigned, since the distance may not fit an int64.
		switch left := uint64(t.Latest - now.Earliest); {
		case left <= uint64(spinLength):
			runtime.Gosched()
		case left <= uint64(maxSleep):
			sleep(ctx, time.Duration(left)-spinLength)
		default:
			sleep(ctx, maxSleep-spinLength)
		}
	}
}

func sleep(ctx context.Context, length time.Duration) {
	timer := time.NewTimer(length)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}
