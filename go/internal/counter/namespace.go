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

type namespace struct {
	// offset is how far its monotonic clocks are ahead of the host's.
	offset int64
	// isOnlyOne means a kernel without time namespaces. Its coarse clocks may be inexact, as gVisor's are.
	isOnlyOne bool
}

// namespaceOf gives a process's time namespace, unless its directory in /proc does not show that.
func namespaceOf(proc string) (namespace, bool) {
	own, err := os.Readlink(proc + "/ns/time")
	if errors.Is(err, fs.ErrNotExist) {
		// Either the kernel has no time namespaces, or /proc is gone.
		_, err := os.Stat(proc + "/ns/net")
		return namespace{isOnlyOne: true}, err == nil
	}
	if err != nil || own == hostNamespace {
		return namespace{}, err == nil
	}
	text, err := os.ReadFile(proc + "/timens_offsets")
	if err != nil {
		return namespace{}, false
	}
	// That file describes the namespace of future children, which unshare makes another.
	if children, err := os.Readlink(proc + "/ns/time_for_children"); err != nil || children != own {
		return namespace{}, false
	}
	for _, line := range strings.Split(string(text), "\n") {
		var clock string
		var seconds, nanoseconds int64
		// Linux 5.6 numbers the clocks.
		if _, err := fmt.Sscan(line, &clock, &seconds, &nanoseconds); err == nil && (clock == "monotonic" || clock == "1") {
			return namespace{offset: seconds*1e9 + nanoseconds}, true
		}
	}
	return namespace{}, false
}
