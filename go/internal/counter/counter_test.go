package counter

import (
	"os"
	"testing"
	"time"
)

func TestTheCPUCounterAdvancesAndTheWordIsLoaded(t *testing.T) {
	word := uint64(42)
	first, value := ReadCPUThenLoad(&word)
	time.Sleep(time.Millisecond)
	if second, _ := ReadCPUThenLoad(&word); second <= first || value != word {
		t.Errorf("got %d, then %d, and the word %d", first, second, value)
	}
}

func TestTheOffsetIsReadAgainOnlyWhenTheProcessHasMoved(t *testing.T) {
	var offset, moveTo, lookups int64
	clock := rawClock{
		gettime: func(clock uintptr) (int64, bool) {
			if clock == clockRealtimeCoarse {
				return 5000, true
			}
			// The move falls just after the raw clock is read.
			defer func() { offset = moveTo }()
			return 100 + offset, true
		},
		lookUp: func() (namespace, bool) { lookups++; return namespace{offset: offset}, offset >= 0 },
	}
	for _, step := range []struct{ moveTo, lookups int64 }{{0, 1}, {0, 1}, {30, 2}, {30, 2}, {0, 3}} {
		moveTo = step.moveTo
		if ns, got, ok := clock.read(); !ok || ns-got != 100 || lookups != step.lookups {
			t.Errorf("%+v: got %d, %d and %v after %d lookups", step, ns, got, ok, lookups)
		}
	}
	moveTo = -1
	if _, _, ok := clock.read(); ok {
		t.Error("a read succeeded with an unknown offset")
	}
}

func TestInexactCoarseClocksMatterOnlyWithTimeNamespaces(t *testing.T) {
	for _, isOnlyOne := range []bool{false, true} {
		var calls int64
		clock := rawClock{
			gettime: func(uintptr) (int64, bool) { calls++; return calls * calls, true },
			lookUp:  func() (namespace, bool) { return namespace{isOnlyOne: isOnlyOne}, true },
		}
		if _, _, ok := clock.read(); ok != isOnlyOne {
			t.Errorf("got %v, want %v", ok, isOnlyOne)
		}
	}
}

func TestANamespacesOffsetIsKnownOnlyIfProcDescribesIt(t *testing.T) {
	const offsets = "monotonic          -3         5\nboottime            9         0\n"
	for name, c := range map[string]struct {
		own, children, offsets string
		want                   int64
		ok                     bool
	}{
		"in a namespace":        {"time:[1]", "time:[1]", offsets, -2_999_999_995, true},
		"unshared from it":      {"time:[1]", "time:[2]", offsets, 0, false},
		"unshared from none":    {hostNamespace, "time:[2]", offsets, 0, true},
		"an unknown format":     {"time:[1]", "time:[1]", "monotonic soon\n", 0, false},
		"a kernel without them": {"", "", "", 0, true},
	} {
		proc := t.TempDir()
		errs := []error{os.MkdirAll(proc+"/ns/net", 0o700)}
		if c.own != "" {
			errs = append(errs,
				os.Symlink(c.own, proc+"/ns/time"),
				os.Symlink(c.children, proc+"/ns/time_for_children"),
				os.WriteFile(proc+"/timens_offsets", []byte(c.offsets), 0o600))
		}
		for _, err := range errs {
			if err != nil {
				t.Fatal(err)
			}
		}
		if got, ok := namespaceOf(proc); got != (namespace{c.want, c.own == ""}) || ok != c.ok {
			t.Errorf("%s: got %v and %v", name, got, ok)
		}
	}
	if _, ok := namespaceOf(t.TempDir() + "/self"); ok {
		t.Error("the offset is known without /proc")
	}
}
