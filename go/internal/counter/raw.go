package counter

import (
	"sync/atomic"
	"syscall"
	"unsafe"
)

// Raw is the page's code for CLOCK_MONOTONIC_RAW.
const Raw = 1

const (
	clockMonotonicRaw    = 4
	clockRealtimeCoarse  = 5
	clockMonotonicCoarse = 6

	maxAttempts = 100
)

var raw = rawClock{gettime: gettime, lookUp: func() (namespace, bool) { return namespaceOf("/proc/self") }}

// ReadRaw gives CLOCK_MONOTONIC_RAW and the offset of the time namespace in which it was read,
// unless that offset is unknown. It is a variable so that tests can choose the instant of a read.
var ReadRaw = raw.read

// LearnNamespace spares the next ReadRaw its look at /proc.
func LearnNamespace() { raw.read() }

type rawClock struct {
	gettime func(clock uintptr) (int64, bool)
	lookUp  func() (namespace, bool)
	known   atomic.Pointer[knownNamespace]
}

// knownNamespace is the process's for as long as the clocks show the same fingerprint.
type knownNamespace struct {
	namespace
	fingerprint int64
}

func (c *rawClock) read() (ns, offset int64, ok bool) {
	for attempt := 0; attempt < maxAttempts; attempt++ {
		known := c.known.Load()
		ns, ok := c.gettime(clockMonotonicRaw)
		if !ok {
			break
		}
		if known != nil && c.isStillIn(known) {
			return ns, known.offset, true
		}
		if !c.learn(known) {
			break
		}
	}
	return 0, 0, false
}

func (c *rawClock) isStillIn(known *knownNamespace) bool {
	if known.isOnlyOne {
		return true
	}
	fingerprint, ok := c.fingerprint()
	return ok && fingerprint == known.fingerprint
}

// learn reads the offset again, unless it was only a kernel tick that spoiled the fingerprint.
func (c *rawClock) learn(known *knownNamespace) bool {
	before, ok := c.fingerprint()
	if !ok || known != nil && before == known.fingerprint {
		return ok
	}
	found, ok := c.lookUp()
	if next := (&knownNamespace{found, before}); ok && c.isStillIn(next) {
		c.known.Store(next)
	}
	return ok
}

// fingerprint changes only with the namespace, when the system clock is set, or if a kernel tick
// falls between its two reads.
func (c *rawClock) fingerprint() (int64, bool) {
	system, systemOK := c.gettime(clockRealtimeCoarse)
	monotonic, monotonicOK := c.gettime(clockMonotonicCoarse)
	return system - monotonic, systemOK && monotonicOK
}

// A real system call: Go's runtime keeps the vDSO to itself, and offers none of these clocks.
func gettime(clock uintptr) (int64, bool) {
	var now syscall.Timespec
	_, _, errno := syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clock, uintptr(unsafe.Pointer(&now)), 0)
	return now.Nano(), errno == 0
}
