/* Prints cluster time: the earliest, the estimate, the latest and the timeline.
 *
 *     cc now.c $(pkg-config --cflags --libs unisono) -o now
 */
#include <inttypes.h>
#include <stdio.h>
#include <unisono.h>

int main(void) {
    unisono_clock *clock;
    unisono_time now;
    int code = unisono_open(NULL, &clock);
    if (code == UNISONO_OK) code = unisono_now(clock, &now);
    unisono_close(clock);
    if (code != UNISONO_OK) {
        fprintf(stderr, "now: %s\n", unisono_strerror(code));
        return 1;
    }
    printf("%" PRId64 " %" PRId64 " %" PRId64 " %" PRIu64 "\n", now.earliest_ns, now.estimate_ns, now.latest_ns,
           now.timeline);
    return 0;
}
