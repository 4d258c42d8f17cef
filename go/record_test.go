package unisono

import (
	"math"
	"testing"

	"unisono/internal/counter"
)

func TestRecordsAreEvaluatedAsSpecified(t *testing.T) {
	bent := fields{
		atSlew: 1100, atSlew + 8: 1_001_102, atSlew + 16: one,
		atTail: 1200, atTail + 8: 1_001_205, atTail + 16: one,
	}
	thirds := fields{atEarliest + 8: one / 3, atCommitted + 16: one / 3, atLatest + 8: one / 3}
	for name, c := range map[string]struct {
		changes                    fields
		ticks                      int64
		earliest, estimate, latest int64
	}{
		"at the base":           {nil, 1000, 1_000_990, 1_001_000, 1_001_010},
		"at the horizon":        {nil, 2000, 1_001_990, 1_002_000, 1_002_010},
		"past the horizon":      {nil, 2001, 1_001_990, 1_002_001, 1_002_012},
		"just before expiry":    {nil, 10_999, 1_010_899, 1_010_999, 1_011_099},
		"rounded outward":       {thirds, 1010, 1_000_993, 1_001_003, 1_001_014},
		"before the slew":       {bent, 1099, 1_001_089, 1_001_099, 1_001_109},
		"at the slew":           {bent, 1100, 1_001_090, 1_001_102, 1_001_110},
		"at the tail":           {bent, 1200, 1_001_190, 1_001_205, 1_001_210},
		"a curve above the fit": {fields{atCommitted + 8: 2_000_000}, 1000, 1_000_990, 2_000_000, 2_000_000},
		"a curve below the fit": {fields{atCommitted + 8: 5}, 1000, 5, 5, 1_001_010},
		"before the curve":      {fields{atCommitted: 1005}, 1002, 1_000_992, 1_001_000, 1_001_012},
		"a wide product":        {lasting, 1e18, 1e18 + 999_990, 1e18 + 1e6, 1e18 + 1_000_010},
	} {
		t.Run(name, func(t *testing.T) {
			stopRawAt(t, c.ticks)
			_, clock := serving(t, steady.with(c.changes))
			expectTime(t, clock.Now, Time{c.earliest, c.estimate, c.latest, 7})
		})
	}
}

func TestDoubtfulRecordsGiveNoTime(t *testing.T) {
	stopRawAt(t, 1500)
	w, clock := serving(t, steady)
	const foreignCPU = 2 + 3 - counter.CPU
	for name, c := range map[string]struct {
		changes fields
		want    Error
	}{
		"not synchronized":   {fields{atState: 0}, ErrNotSynchronized},
		"withdrawn":          {fields{atState: 2}, ErrWithdrawn},
		"an unknown state":   {fields{atState: 3}, ErrWithdrawn},
		"at the expiry":      {fields{atExpiry: 500}, ErrExpired},
		"before the base":    {fields{atBase: 1501, atExpiry: math.MaxUint64}, ErrExpired},
		"another boot":       {fields{atIdentity: w.local ^ 1<<16 | counter.Raw}, ErrOtherBoot},
		"a newer version":    {fields{atIdentity: w.local + 1<<8 | counter.Raw}, ErrForeign},
		"an unknown counter": {fields{atIdentity: w.local | 9}, ErrForeign},
		"another CPU":        {fields{atIdentity: w.local | foreignCPU}, ErrForeign},
		"no identity":        {fields{atIdentity: 0}, ErrForeign},
		"a time that wraps":  {fields{atLatest: math.MaxInt64}, ErrForeign},
	} {
		t.Run(name, func(t *testing.T) {
			w.publish(steady.with(c.changes))
			expectError(t, clock.Now, c.want)
			w.publish(steady)
			expectTime(t, clock.Now, Time{1_001_490, 1_001_500, 1_001_510, 7})
		})
	}
}

func TestUTCNeedsBothFits(t *testing.T) {
	raw := stopRawAt(t, 1500)
	w, clock := serving(t, steady)
	expectError(t, clock.NowUTC, ErrNoUTC)
	w.publish(steady.with(fields{atUTCDisputed: 1}))
	expectError(t, clock.NowUTC, ErrUTCDisputed)

	both := steady.with(fields{
		atUTC + atBase: 1400, atUTC + atHorizon: 200, atUTC + atExpiry: 400, atUTC + atTailGrowth: one,
		atUTC + atEarliest: 4000, atUTC + atEarliest + 8: one / 2,
		atUTC + atEstimate: 5000, atUTC + atEstimate + 8: one,
		atUTC + atLatest: 6000, atUTC + atLatest + 8: 2 * one,
	})
	w.publish(both)
	expectTime(t, clock.NowUTC, Time{4050, 5100, 6200, 0})
	raw.ns = 1700
	expectTime(t, clock.NowUTC, Time{4050, 5300, 6700, 0})
	raw.ns = 1800
	expectError(t, clock.NowUTC, ErrNoUTC)

	raw.ns = 1500
	w.publish(both.with(fields{atExpiry: 500}))
	expectError(t, clock.NowUTC, ErrExpired)
	w.publish(both.with(fields{atState: 2}))
	expectError(t, clock.NowUTC, ErrWithdrawn)
}

func TestTheRawClockIsMovedToTheWritersNamespace(t *testing.T) {
	at1500 := Time{1_001_490, 1_001_500, 1_001_510, 7}
	raw := stopRawAt(t, 1500+300-40)
	raw.offset = 300
	w, clock := serving(t, steady.with(fields{atOffset: 40}))
	expectTime(t, clock.Now, at1500)

	w.publish(steady.with(fields{atOffset: 40, atOffsetIsKnown: 0}))
	expectError(t, clock.Now, ErrTimeNamespace)
	*raw = fakeRaw{ns: 1500}
	expectTime(t, clock.Now, at1500)

	w.publish(steady)
	raw.offsetIsUnknown = true
	expectError(t, clock.Now, ErrTimeNamespace)
}

func TestAProductThatOverflowsGivesNoTime(t *testing.T) {
	stopRawAt(t, 1000+1<<60)
	_, clock := serving(t, lasting.with(fields{atLatest + 8: 16 * one}))
	expectError(t, clock.Now, ErrForeign)
}
