"""Reads the cluster clock that the unisono daemon publishes on this host.

commit = unisono.now()  # earliest_ns <= estimate_ns <= latest_ns
unisono.wait_until_past(commit, timeout=1.0)
"""

from ._native import Clock, SystemInterval, Time, __version__, now, now_utc, wait_until_past

__all__ = [
    "AmbiguousAdapterError",
    "AmbiguousSystemTimeError",
    "Clock",
    "ConversionError",
    "Error",
    "ExpiredError",
    "ForeignError",
    "IoError",
    "NewerVersionError",
    "NoAdapterClockError",
    "NoPageError",
    "NoUtcError",
    "NotSynchronizedError",
    "OtherBootError",
    "OtherTimelineError",
    "OutOfRangeError",
    "PageError",
    "SystemInterval",
    "Time",
    "TimeNamespaceError",
    "TimedOutError",
    "TruncatedError",
    "UnavailableError",
    "UntrustedRunDirError",
    "UtcDisputedError",
    "WithdrawnError",
    "__version__",
    "now",
    "now_utc",
    "wait_until_past",
]


class Error(Exception):
    """There is no time to give. The message names the cause and the fix."""


class PageError(Error):
    """The daemon's page cannot be used."""


class NoPageError(PageError):
    """No daemon has run in that directory."""


class TruncatedError(PageError):
    """The page is cut short."""


class ForeignError(PageError):
    """The file is damaged, or not a page."""


class NewerVersionError(PageError):
    """The page needs a newer release of this package."""


class OtherBootError(PageError):
    """The page is from another boot or host."""


class UntrustedRunDirError(PageError):
    """Another user controls the default run directory."""


class IoError(PageError, OSError):
    """The system refused access to the page or the boot id."""


class TimeNamespaceError(PageError):
    """The offset between this process's time namespace and the daemon's is unknown."""


class UnavailableError(Error):
    """The daemon vouches for no time at present. A later read may succeed."""


class NotSynchronizedError(UnavailableError):
    """The daemon has published no time yet."""


class WithdrawnError(UnavailableError):
    """The daemon has taken its time back."""


class ExpiredError(UnavailableError):
    """The last publication is too old to trust."""


class NoUtcError(UnavailableError):
    """No majority of the references gives UTC."""


class UtcDisputedError(UnavailableError):
    """No majority of the references agrees on UTC."""


class ConversionError(Error):
    """The value cannot be converted."""


class OutOfRangeError(ConversionError):
    """The history does not cover the value."""


class AmbiguousSystemTimeError(ConversionError):
    """The system clock was stepped around that time, or no daemon was watching it."""


class NoAdapterClockError(ConversionError):
    """The daemon follows no adapter clock, or none of that name."""


class AmbiguousAdapterError(ConversionError):
    """The host has several adapters, and none was named."""


class OtherTimelineError(Error):
    """The time to wait for is of another timeline."""


class TimedOutError(Error, TimeoutError):
    """The time to wait for had not certainly passed by the timeout."""
