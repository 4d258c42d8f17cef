/* Gives a program the wrong system clock that --skew-offset and --skew-ppm give a daemon.
 *
 *   cc -shared -fPIC -o wrong_clock.so wrong_clock.c
 *   LD_PRELOAD=./wrong_clock.so WRONG_CLOCK_OFFSET_NS=-3000000 WRONG_CLOCK_PPM=40 PROGRAM
 *
 * CLOCK_REALTIME reads ahead by offset + ppm * 1e-6 * CLOCK_MONOTONIC_RAW. Other clocks stay true,
 * unless WRONG_CLOCK_SINCE_NS is set. From that reading of the raw clock on, CLOCK_MONOTONIC then gains as much.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#define SECOND INT64_C(1000000000)

static int (*true_clock)(clockid_t, struct timespec *);
static int64_t offset_ns, since_ns;
static double ppm;

__attribute__((constructor)) static void load(void)
{
    const char *offset = getenv("WRONG_CLOCK_OFFSET_NS"), *rate = getenv("WRONG_CLOCK_PPM");
    offset_ns = offset ? atoll(offset) : 0;
    ppm = rate ? atof(rate) : 0;
    const char *since = getenv("WRONG_CLOCK_SINCE_NS");
    since_ns = since ? atoll(since) : 0;
    true_clock = dlsym(RTLD_NEXT, "clock_gettime");
}

static int64_t read_ns(clockid_t clock)
{
    struct timespec now;
    true_clock(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

int clock_gettime(clockid_t clock, struct timespec *out)
{
    /* Another library's constructor may run first. */
    if (!true_clock)
        load();
    int is_system = clock == CLOCK_REALTIME;
    if (!is_system && !(clock == CLOCK_MONOTONIC && since_ns))
        return true_clock(clock, out);
    int64_t length_ns = read_ns(CLOCK_MONOTONIC_RAW) - (is_system ? 0 : since_ns);
    int64_t wrong_ns = read_ns(clock) + (is_system ? offset_ns : 0) + (int64_t)(ppm * 1e-6 * (double)length_ns);
    out->tv_sec = wrong_ns / SECOND;
    out->tv_nsec = wrong_ns % SECOND;
    return 0;
}
