package unisono

import (
	"math"
	"testing"
	"time"

	"unisono/internal/counter"
)

func onCounter(t testing.TB, code uint64) *Clock {
	w := newWriter(t, t.TempDir())
	w.publish(lasting.with(fields{atIdentity: w.local | code}))
	return w.open(t)
}

func TestAReadAllocatesNothing(t *testing.T) {
	for _, code := range []uint64{counter.CPU, counter.Raw} {
		clock := onCounter(t, code)
		if count := testing.AllocsPerRun(100, func() { _, err := clock.Now(); must(t, err) }); count != 0 {
			t.Errorf("%v allocations with counter %d", count, code)
		}
	}
}

// BenchmarkNow fails if a read of the CPU's counter costs over twice time.Now.
func BenchmarkNow(b *testing.B) {
	if ratio := compareWithTimeNow(b, onCounter(b, counter.CPU)); ratio > 2 && b.N >= 100 {
		b.Errorf("Now costs %.2f times time.Now", ratio)
	}
}

func BenchmarkNowOnTheRawClock(b *testing.B) {
	compareWithTimeNow(b, onCounter(b, counter.Raw))
}

// compareWithTimeNow alternates rounds of both, and takes the best of each, which other work disturbed least.
func compareWithTimeNow(b *testing.B, clock *Clock) float64 {
	const calls = 10_000
	ours, theirs := math.Inf(1), math.Inf(1)
	for round := 0; round < b.N; round++ {
		began := time.Now()
		for i := 0; i < calls; i++ {
			if _, err := clock.Now(); err != nil {
				b.Fatal(err)
			}
		}
		middle := time.Now()
		for i := 0; i < calls; i++ {
			time.Now()
		}
		theirs = math.Min(theirs, float64(time.Since(middle))/calls)
		ours = math.Min(ours, float64(middle.Sub(began))/calls)
	}
	b.ReportMetric(ours, "ns/op")
	b.ReportMetric(theirs, "ns/time.Now")
	b.ReportMetric(ours/theirs, "ratio")
	return ours / theirs
}
