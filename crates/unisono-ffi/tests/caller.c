/* Calls every function of the library, as C and as C++.
 * Runs in a directory of run directories, each named for the state of its page.
 * In "serving", cluster time and the adapter's count are both CLOCK_MONOTONIC_RAW. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "unisono.h"

#define CHECK(condition)                                               \
    do {                                                               \
        if (!(condition)) {                                            \
            fprintf(stderr, "line %d: not %s\n", __LINE__, #condition); \
            exit(1);                                                   \
        }                                                              \
    } while (0)

static int64_t read_ns(clockid_t id) {
    struct timespec now;
    clock_gettime(id, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static int overlaps(unisono_time time, int64_t from, int64_t to) {
    return time.timeline == 7 && time.earliest_ns <= to && from <= time.latest_ns &&
           time.earliest_ns <= time.estimate_ns && time.estimate_ns <= time.latest_ns;
}

static void check_reads(const unisono_clock *clock) {
    unisono_time now, converted, later;
    unisono_system_interval system;
    uint64_t stamp;

    int64_t system_before = read_ns(CLOCK_REALTIME), before = read_ns(CLOCK_MONOTONIC_RAW);
    CHECK(unisono_now(clock, &now) == UNISONO_OK);
    CHECK(unisono_stamp(clock, &stamp) == UNISONO_OK);
    int64_t system_ns = read_ns(CLOCK_REALTIME), after = read_ns(CLOCK_MONOTONIC_RAW);

    CHECK(overlaps(now, before, after));
    CHECK(unisono_stamp_to_cluster(clock, stamp, &converted) == 0 && overlaps(converted, before, after));
    CHECK(unisono_system_to_cluster(clock, system_ns, &converted) == 0 && overlaps(converted, before, after));
    CHECK(unisono_device_to_cluster(clock, "mlx5_3", (uint64_t)before, &converted) == 0 && converted.estimate_ns == before);
    CHECK(unisono_device_to_cluster(clock, "mlx5_4", (uint64_t)before, &converted) == UNISONO_E_NO_ADAPTER_CLOCK);
    CHECK(unisono_device_to_cluster(clock, NULL, (uint64_t)before, &converted) == UNISONO_E_NULL);
    CHECK(unisono_adapter_to_cluster(clock, (uint64_t)before, &converted) == 0 && converted.estimate_ns == before);
    CHECK(unisono_adapter_to_system(clock, (uint64_t)before, &system) == 0);
    CHECK(system.earliest_ns <= system_ns && system_before <= system.latest_ns);
    CHECK(unisono_system_to_cluster(clock, 0, &converted) == UNISONO_E_OUT_OF_RANGE);
    CHECK(converted.estimate_ns == before);

    CHECK(unisono_now_utc(clock, &later) == 0 && later.timeline == 0 && later.latest_ns >= after);
    CHECK(unisono_now_utc(NULL, &later) == UNISONO_E_NULL && !unisono_definitely_before(&now, &later));
    CHECK(unisono_wait_until_past(clock, &later, UINT64_MAX, &later) == 0 && later.timeline == 0);

    later = now;
    CHECK(unisono_wait_until_past(clock, &later, UINT64_MAX, &later) == 0);
    CHECK(unisono_wait_until_past(clock, &now, 0, NULL) == 0);
    CHECK(unisono_definitely_before(&now, &later) == 1 && unisono_definitely_after(&later, &now) == 1);
    CHECK(unisono_definitely_after(&now, &later) == 0 && unisono_definitely_before(&later, &now) == 0);
    later.latest_ns = INT64_MAX;
    CHECK(unisono_wait_until_past(clock, &later, 1000, NULL) == UNISONO_E_TIMED_OUT);
    later.timeline++;
    CHECK(unisono_wait_until_past(clock, &later, 1000, NULL) == UNISONO_E_OTHER_TIMELINE);
}

static void check_null_pointers(const unisono_clock *clock) {
    unisono_time time = {0, 0, 0, 0};
    CHECK(unisono_open("serving", NULL) == UNISONO_E_NULL);
    CHECK(unisono_now(NULL, &time) == UNISONO_E_NULL && unisono_now(clock, NULL) == UNISONO_E_NULL);
    CHECK(unisono_wait_until_past(NULL, &time, 0, NULL) == UNISONO_E_NULL);
    CHECK(unisono_wait_until_past(clock, NULL, 0, NULL) == UNISONO_E_NULL);
    CHECK(unisono_stamp(clock, NULL) == UNISONO_E_NULL);
    CHECK(unisono_stamp_to_cluster(NULL, 0, &time) == UNISONO_E_NULL);
    CHECK(unisono_system_to_cluster(clock, 0, NULL) == UNISONO_E_NULL);
    CHECK(unisono_adapter_to_cluster(NULL, 0, &time) == UNISONO_E_NULL);
    CHECK(unisono_adapter_to_system(clock, 0, NULL) == UNISONO_E_NULL);
    CHECK(!unisono_definitely_before(NULL, &time) && !unisono_definitely_after(&time, NULL));
    unisono_close(NULL);
}

static void check_failure(const char *run_dir, int on_open, int on_now, const char *word) {
    unisono_time time;
    unisono_clock *clock = (unisono_clock *)&time;
    CHECK(unisono_open(run_dir, &clock) == on_open);
    CHECK(unisono_now(clock, &time) == on_now && unisono_now_utc(clock, &time) == on_now);
    CHECK(strstr(unisono_strerror(on_open ? on_open : on_now), word));
    unisono_close(clock);
}

int main(void) {
    unisono_clock *clock;
    CHECK(unisono_open(NULL, &clock) == UNISONO_OK);
    check_reads(clock);
    check_null_pointers(clock);
    unisono_close(clock);

    check_failure("missing", UNISONO_E_NO_PAGE, UNISONO_E_NULL, "no clock page");
    check_failure("truncated", UNISONO_E_TRUNCATED, UNISONO_E_NULL, "truncated");
    check_failure("foreign", UNISONO_E_FOREIGN, UNISONO_E_NULL, "foreign");
    check_failure("starting", UNISONO_OK, UNISONO_E_NOT_SYNCHRONIZED, "not synchronized");
    check_failure("withdrawn", UNISONO_OK, UNISONO_E_WITHDRAWN, "withdrawn");
    check_failure("expired", UNISONO_OK, UNISONO_E_EXPIRED, "expired");
    for (int code = -1; code <= UNISONO_E_AMBIGUOUS_ADAPTER + 1; code++) {
        int is_known = code >= 0 && code <= UNISONO_E_AMBIGUOUS_ADAPTER;
        CHECK((strstr(unisono_strerror(code), "unknown") == NULL) == is_known);
    }
    return 0;
}
