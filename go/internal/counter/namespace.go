package counter

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// The kernel gives the host's own time namespace a fixed inode number.
const hostNamespace = "time:[4026531834]"

// namespaceOffset says how far a process's monotonic clocks are ahead of the host's.
func namespaceOffset(proc string) (int64, bool) {
	own, err := os.Readlink(proc + "/ns/time")
	if errors.Is(err, fs.ErrNotExist) {
		// Either the kernel has no time namespaces, or /proc is gone.
		_, err := os.Stat(proc + "/ns")
		return 0, err == nil
	}
	if err != nil || own == hostNamespace {
		return 0, err == nil
	}
	text, err := os.ReadFile(proc + "/timens_offsets")
	if err != nil {
		return 0, false
	}
	// That file describes the namespace of future children, which unshare makes another.
	if children, err := os.Readlink(proc + "/ns/time_for_children"); err != nil || children != own {
		return 0, false
	}
	for _, line := range strings.Split(string(text), "\n") {
		var clock string
		var seconds, nanoseconds int64
		// Linux 5.6 numbers the clocks.
		if _, err := fmt.Sscan(line, &clock, &seconds, &nanoseconds); err == nil && (clock == "monotonic" || clock == "1") {
			return seconds*1e9 + nanoseconds, true
		}
	}
	return 0, false
}
