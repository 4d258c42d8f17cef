package unisono

// Error is a reason why there is no time. Test for one with errors.Is. Later releases may add more.
//
// If the system refuses access to a file, the error is a *fs.PathError instead.
type Error string

func (e Error) Error() string { return "unisono: " + string(e) }

// The page cannot be used.
const (
	ErrNoPage          Error = "there is no page: start the daemon, or check the run directory"
	ErrTruncated       Error = "the page is cut short: start the daemon, which rewrites it"
	ErrForeign         Error = "the file is damaged or not a page: check the run directory, or restart the daemon"
	ErrNewerVersion    Error = "the page is of a newer version: upgrade this package"
	ErrOtherBoot       Error = "the page is from another boot or host: start the daemon on this host"
	ErrUntrustedRunDir Error = "another user controls the default run directory: remove it, or set UNISONO_RUN_DIR"
	ErrTimeNamespace   Error = "the offset of a time namespace is unknown: mount /proc, or run in the host's time namespace"
)

// The page has no time at present. A later read may succeed.
const (
	ErrNotSynchronized Error = "the daemon has published no time yet: see `unisono status`"
	ErrWithdrawn       Error = "the daemon has withdrawn its time: see `unisono status`"
	ErrExpired         Error = "the last publication is too old: check that the daemon runs and reaches its peers"
	ErrNoUTC           Error = "no majority of the references gives UTC: see `unisono status`"
	ErrUTCDisputed     Error = "no majority of the references agrees on UTC: see `unisono status`"
)

// The call cannot succeed.
const (
	ErrOtherTimeline Error = "the time is of another timeline, and will never be known to have passed"
	ErrZeroTime      Error = "the time to wait for is the zero Time: check the error of the read that gave it"
	ErrClosed        Error = "the clock is not open"
)
