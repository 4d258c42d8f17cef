package unisono

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"syscall"
	"testing"
)

func TestOpenRefusesWhatIsNoPage(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(*writer) error
		want   Error
	}{
		"missing":      {func(w *writer) error { return os.Remove(w.path) }, ErrNoPage},
		"empty":        {func(w *writer) error { return os.Truncate(w.path, 0) }, ErrTruncated},
		"a byte short": {func(w *writer) error { return os.Truncate(w.path, 200_703) }, ErrTruncated},
		"other magic":  {func(w *writer) error { w.memory[0]++; return nil }, ErrForeign},
		"version 0":    {func(w *writer) error { w.word(atVersion).Store(0); return nil }, ErrForeign},
		"version 2":    {func(w *writer) error { w.word(atVersion).Store(2); return nil }, ErrNewerVersion},
		"a FIFO":       {func(w *writer) error { os.Remove(w.path); return syscall.Mkfifo(w.path, 0o600) }, ErrForeign},
		"a directory":  {func(w *writer) error { os.Remove(w.path); return os.Mkdir(w.path, 0o700) }, ErrForeign},
	} {
		w := newWriter(t, t.TempDir())
		must(t, c.damage(w))
		if clock, err := Open(w.dir); clock != nil || !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestATruncatedPageIsAnErrorUntilItIsRestored(t *testing.T) {
	stopRawAt(t, 1000)
	w, clock := serving(t, steady)
	// Only the first length raises SIGBUS. The others leave zeroes.
	for _, length := range []int64{0, 1, 300} {
		must(t, os.Truncate(w.path, length))
		expectError(t, clock.Now, ErrTruncated)
		expectError(t, clock.NowUTC, ErrTruncated)
		must(t, os.Truncate(w.path, minPageLength))
		w.writeHeader()
		w.publish(steady)
		expectTime(t, clock.Now, Time{1_000_990, 1_001_000, 1_001_010, 7})
	}
	if debug.SetPanicOnFault(false) {
		t.Error("the goroutine's own faults would now panic")
	}
}

func TestADeletedPageStopsServingAtItsHorizon(t *testing.T) {
	raw := stopRawAt(t, 1999)
	w, clock := serving(t, steady)
	must(t, os.Remove(w.path))
	expectTime(t, clock.Now, Time{1_001_989, 1_001_999, 1_002_009, 7})
	for raw.ns = 2000; raw.ns < 2003; raw.ns++ {
		expectError(t, clock.Now, ErrNoPage)
	}
	newWriter(t, w.dir).publish(steady.with(fields{atTimeline: 8, atTailGrowth: 0}))
	expectTime(t, clock.Now, Time{1_001_993, 1_002_003, 1_002_013, 8})
}

func TestADeletedPageThatItsPathStillReachesStopsServing(t *testing.T) {
	stopRawAt(t, 2000)
	w, _ := serving(t, steady)
	file, err := os.Open(w.path)
	must(t, err)
	defer file.Close()
	// Like a bind mount, but without root.
	dir := t.TempDir()
	must(t, os.Symlink(fmt.Sprint("/proc/self/fd/", file.Fd()), dir+"/page"))
	clock, err := Open(dir)
	must(t, err)
	must(t, os.Remove(w.path))
	expectError(t, clock.Now, ErrNoPage)
}

func TestAProcessThatIsRestoredOnAnotherBootReadsThatBootsPage(t *testing.T) {
	stopRawAt(t, 1000)
	_, clock := serving(t, steady)
	clock.page.Load().local ^= 1 << 16
	expectTime(t, clock.Now, Time{1_000_990, 1_001_000, 1_001_010, 7})
}

func TestAnOverduePageIsCheckedOnceInEachHorizon(t *testing.T) {
	raw := stopRawAt(t, 2500)
	flat := steady.with(fields{atTailGrowth: 0})
	w, clock := serving(t, flat)
	expectTime(t, clock.Now, Time{1_002_490, 1_002_500, 1_002_510, 7})
	newWriter(t, w.dir).publish(flat.with(fields{atTimeline: 8}))
	raw.ns = 3499
	expectTime(t, clock.Now, Time{1_003_489, 1_003_499, 1_003_509, 7})
	raw.ns = 3500
	expectTime(t, clock.Now, Time{1_003_490, 1_003_500, 1_003_510, 8})
}

func TestAFailedReadMovesToANewPageAtOnce(t *testing.T) {
	stopRawAt(t, 1000)
	w, clock := serving(t, steady.with(fields{atState: 2}))
	newWriter(t, w.dir).publish(steady)
	expectTime(t, clock.Now, Time{1_000_990, 1_001_000, 1_001_010, 7})
}

func TestARelativePathOutlivesAChangeOfDirectory(t *testing.T) {
	stopRawAt(t, 2000)
	w, _ := serving(t, steady)
	before, err := os.Getwd()
	must(t, err)
	must(t, os.Chdir(w.dir))
	clock, err := Open(".")
	must(t, os.Chdir(before))
	must(t, err)
	expectTime(t, clock.Now, Time{1_001_990, 1_002_000, 1_002_010, 7})
}

func TestTheEnvironmentNamesTheDefaultDirectory(t *testing.T) {
	stopRawAt(t, 1000)
	w, _ := serving(t, steady)
	t.Setenv("UNISONO_RUN_DIR", w.dir)
	clock, err := OpenDefault()
	must(t, err)
	expectTime(t, clock.Now, Time{1_000_990, 1_001_000, 1_001_010, 7})
}

func TestADirectoryThatAnyoneCanCreateMustBeTheUsersOwn(t *testing.T) {
	if named, err := newRunDir(userRunDir() + "/"); err != nil || named != (runDir{userRunDir(), true}) {
		t.Errorf("got %v and %v for the user's directory by name", named, err)
	}
	dir := newWriter(t, t.TempDir()).dir
	expect := func(path string, want error) {
		t.Helper()
		if _, err := (runDir{path, true}).openPage(); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	expect(dir, nil)
	expect(dir+"/missing", ErrNoPage)
	must(t, os.Symlink(dir, dir+"/link"))
	expect(dir+"/link", ErrUntrustedRunDir)
	must(t, os.Chmod(dir, 0o777))
	expect(dir, ErrUntrustedRunDir)
	if os.Geteuid() == 0 {
		must(t, os.Chmod(dir, 0o755))
		must(t, os.Chown(dir, 12345, -1))
		expect(dir, ErrUntrustedRunDir)
	}
}
