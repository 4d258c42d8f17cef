/* Reads the unisono cluster clock. Link with -lunisono. See docs/guides/library.md.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef UNISONO_H
#define UNISONO_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Safe to share between threads. Works again by itself after the daemon restarts. */
typedef struct unisono_clock unisono_clock;

/* An interval that holds cluster time or UTC, in nanoseconds since the Unix epoch.
 * Times are comparable only within one timeline. */
typedef struct {
    int64_t earliest_ns, estimate_ns, latest_ns;
    uint64_t timeline;
} unisono_time;

/* An interval that holds a reading of this host's CLOCK_REALTIME. */
typedef struct {
    int64_t earliest_ns, estimate_ns, latest_ns;
} unisono_system_interval;

/* Results. A function that fails leaves *out as it was. Later releases may add codes. */
enum {
    UNISONO_OK = 0,
    UNISONO_E_NULL = 1,                   /* a required pointer was null */
    UNISONO_E_NO_PAGE = 2,                /* no daemon has run in that directory */
    UNISONO_E_TRUNCATED = 3,              /* the page is cut short */
    UNISONO_E_FOREIGN = 4,                /* the file is damaged, or not a page */
    UNISONO_E_NEWER_VERSION = 5,          /* the page needs a newer library */
    UNISONO_E_OTHER_BOOT = 6,             /* the page is from another boot or host */
    UNISONO_E_UNTRUSTED_RUN_DIR = 7,      /* another user controls the default directory */
    UNISONO_E_IO = 8,                     /* the system refused access */
    UNISONO_E_NOT_SYNCHRONIZED = 9,       /* the daemon has published no time yet */
    UNISONO_E_WITHDRAWN = 10,             /* the daemon has taken its time back */
    UNISONO_E_EXPIRED = 11,               /* the last publication is too old */
    UNISONO_E_OUT_OF_RANGE = 12,          /* the history does not cover the value */
    UNISONO_E_AMBIGUOUS_SYSTEM_TIME = 13, /* the system clock was stepped around then */
    UNISONO_E_NO_ADAPTER_CLOCK = 14,      /* the daemon follows no adapter clock, or none of that name */
    UNISONO_E_OTHER_TIMELINE = 15,        /* the time to wait for is of another timeline */
    UNISONO_E_TIMED_OUT = 16,             /* the wait ran out */
    UNISONO_E_INTERNAL = 17,              /* a bug in the library */
    UNISONO_E_TIME_NAMESPACE = 18,        /* the offset between two time namespaces is unknown */
    UNISONO_E_NO_UTC = 19,                /* no majority of the references gives UTC */
    UNISONO_E_UTC_DISPUTED = 20,          /* no majority of the references agrees on UTC */
    UNISONO_E_AMBIGUOUS_ADAPTER = 21      /* the host has several adapters, and none was named */
};

/* Opens the page in run_dir, or in the default run directory if that is NULL.
 * Succeeds before the daemon has synchronized. On failure, sets *clock to NULL. */
int unisono_open(const char *run_dir, unisono_clock **clock);

/* An interval that holds cluster time at some instant during the call.
 * While the daemon runs, a read that succeeds takes no lock and makes no system call. */
int unisono_now(const unisono_clock *clock, unisono_time *out);

/* The same for UTC, as far as the references' own sources are right. Its timeline is 0, in every
 * cluster. Its estimate may decrease, and around a leap second it is a second wider on each side. */
int unisono_now_utc(const unisono_clock *clock, unisono_time *out);

/* No thread may still be using the clock. NULL is ignored. */
void unisono_close(unisono_clock *clock);

/* Commit wait: returns once *time, of the cluster or of UTC, has certainly passed.
 * UINT64_MAX waits without limit.
 * If out is not NULL, it gets the first read that is definitely after *time. It may be time itself. */
int unisono_wait_until_past(const unisono_clock *clock, const unisono_time *time, uint64_t timeout_ns,
                            unisono_time *out);

/* 1 if a certainly came before (after) b, else 0. Always 0 across timelines, or for NULL. */
int unisono_definitely_before(const unisono_time *a, const unisono_time *b);
int unisono_definitely_after(const unisono_time *a, const unisono_time *b);

/* A raw counter reading, to convert later. It is not fenced: to order events, use unisono_now. */
int unisono_stamp(const unisono_clock *clock, uint64_t *out);

/* Cluster time of a stamp, or of a CLOCK_REALTIME reading, from the last minute. */
int unisono_stamp_to_cluster(const unisono_clock *clock, uint64_t stamp, unisono_time *out);
int unisono_system_to_cluster(const unisono_clock *clock, int64_t system_ns, unisono_time *out);

/* Cluster time or system time of a raw completion timestamp from the RDMA device of this name, such as
 * "mlx5_3". It must be from the last minute, and less than half a wrap of the adapter's clock old. */
int unisono_device_to_cluster(const unisono_clock *clock, const char *device, uint64_t ticks, unisono_time *out);
int unisono_device_to_system(const unisono_clock *clock, const char *device, uint64_t ticks,
                             unisono_system_interval *out);

/* The same for the daemon's only adapter. They fail if there are several. */
int unisono_adapter_to_cluster(const unisono_clock *clock, uint64_t ticks, unisono_time *out);
int unisono_adapter_to_system(const unisono_clock *clock, uint64_t ticks, unisono_system_interval *out);

/* The cause and the fix for any result code, as a static string. Never NULL. */
const char *unisono_strerror(int code);

#ifdef __cplusplus
}
#endif

#endif
