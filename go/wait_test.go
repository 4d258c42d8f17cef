package unisono

import (
	"context"
	"math"
	"testing"
	"time"
)

func waiting(ctx context.Context, clock *Clock, t Time) func() (Time, error) {
	return func() (Time, error) { return clock.WaitUntilPast(ctx, t) }
}

func TestOnlyDisjointTimesOfOneTimelineAreOrdered(t *testing.T) {
	first := Time{1, 2, 3, 7}
	for second, want := range map[Time]bool{{4, 5, 6, 7}: true, {3, 5, 6, 7}: false, {4, 5, 6, 8}: false} {
		if first.DefinitelyBefore(second) != want || second.DefinitelyAfter(first) != want || first.DefinitelyAfter(second) {
			t.Errorf("%v and %v are ordered wrongly", first, second)
		}
	}
}

func TestAWaitGivesTheFirstReadThatIsPast(t *testing.T) {
	ticks := int64(999)
	replaceRaw(t, func() (int64, int64, bool) { ticks++; return ticks, 0, true })
	_, clock := serving(t, steady)
	commit, err := clock.Now()
	must(t, err)
	expectTime(t, waiting(context.Background(), clock, commit), Time{1_001_011, 1_001_021, 1_001_031, 7})
}

func TestAWaitSleepsUntilTheRealClockIsPast(t *testing.T) {
	_, clock := serving(t, lasting)
	began := time.Now()
	commit, err := clock.Now()
	must(t, err)
	commit.Latest += int64(150 * time.Millisecond)
	now, err := clock.WaitUntilPast(context.Background(), commit)
	must(t, err)
	// The system may be slewing the clock that time.Since reads.
	if waited := time.Since(began); !now.DefinitelyAfter(commit) || waited < 130*time.Millisecond {
		t.Errorf("got %v for %v after %v", now, commit, waited)
	}
}

func TestAWaitThatCannotSucceedFails(t *testing.T) {
	stopRawAt(t, 1000)
	w, clock := serving(t, steady)
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Millisecond)
	defer cancel()
	distant := Time{Latest: math.MaxInt64, Timeline: 7}
	expectError(t, waiting(ctx, clock, distant), context.DeadlineExceeded)

	ctx = context.Background()
	expectError(t, waiting(ctx, clock, Time{Timeline: 8}), ErrOtherTimeline)
	expectError(t, waiting(ctx, clock, Time{Latest: 1}), ErrNoUTC)
	time.AfterFunc(5*time.Millisecond, func() { w.publish(steady.with(fields{atState: 2})) })
	expectError(t, waiting(ctx, clock, distant), ErrWithdrawn)
}

func TestTheTimeOfAFailedReadIsNeverPast(t *testing.T) {
	utc := func() (Time, error) { return Time{Earliest: 5, Estimate: 6, Latest: 7}, nil }
	if _, err := waitUntilPast(context.Background(), Time{}, utc); err != ErrZeroTime {
		t.Errorf("got %v", err)
	}
}
