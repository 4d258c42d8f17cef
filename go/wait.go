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
	for {
		now, err := read()
		switch {
		case err != nil:
			return Time{}, err
		case now.Timeline != t.Timeline:
			return Time{}, ErrOtherTimeline
		case now.DefinitelyAfter(t):
			return now, nil
		case ctx.Err() != nil:
			return Time{}, ctx.Err()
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
