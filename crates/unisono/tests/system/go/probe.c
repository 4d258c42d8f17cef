/* The C library's counterpart of go/internal/probe, for the requests `open`, `at`, `now` and `utc`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <unisono.h>

static int64_t raw_ns;

/* The library finds this one before libc's. */
int clock_gettime(clockid_t clock, struct timespec *out)
{
    if (clock != CLOCK_MONOTONIC_RAW)
        return (int)syscall(SYS_clock_gettime, clock, out);
    *out = (struct timespec){raw_ns / 1000000000, raw_ns % 1000000000};
    return 0;
}

int main(void)
{
    unisono_clock *clock = NULL;
    char line[4096];
    while (fgets(line, sizeof line, stdin)) {
        unisono_time time = {0};
        int code = UNISONO_OK;
        line[strcspn(line, "\n")] = 0;
        if (!strncmp(line, "open ", 5)) {
            unisono_close(clock);
            code = unisono_open(line + 5, &clock);
        } else if (!strncmp(line, "at ", 3)) {
            raw_ns = atoll(line + 3);
        } else if (!strcmp(line, "now")) {
            code = unisono_now(clock, &time);
        } else if (!strcmp(line, "utc")) {
            code = unisono_now_utc(clock, &time);
        } else {
            return 1;
        }
        printf("%d %" PRId64 " %" PRId64 " %" PRId64 " %" PRIu64 "\n", code, time.earliest_ns, time.estimate_ns,
               time.latest_ns, time.timeline);
        fflush(stdout);
    }
    return 0;
}
