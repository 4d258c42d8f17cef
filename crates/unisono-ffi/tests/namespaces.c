/* Carries an open clock into time namespaces, as a restore of a container does. Needs root.
 * In the run directory "serving", cluster time is CLOCK_MONOTONIC_RAW outside them. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "unisono.h"

#define SECOND 1000000000LL
#define CHECK(condition)                                                                     \
    do {                                                                                     \
        if (!(condition)) {                                                                  \
            fprintf(stderr, "line %d, offset %lld: not %s\n", __LINE__, offset, #condition); \
            exit(1);                                                                         \
        }                                                                                    \
    } while (0)

static unisono_clock *cluster;
/* That of this process's namespace. */
static long long offset;

static int64_t truth(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return now.tv_sec * SECOND + now.tv_nsec - offset;
}

static void check_now(void) {
    unisono_time now;
    int64_t before = truth();
    CHECK(unisono_now(cluster, &now) == UNISONO_OK);
    CHECK(before <= now.estimate_ns && now.estimate_ns <= truth());
}

static void check_conversions(void) {
    unisono_time time;
    struct timespec system;
    uint64_t stamp;
    int64_t before = truth();
    CHECK(unisono_stamp(cluster, &stamp) == UNISONO_OK);
    clock_gettime(CLOCK_REALTIME, &system);
    int64_t after = truth();
    CHECK(unisono_stamp_to_cluster(cluster, stamp, &time) == UNISONO_OK);
    CHECK(before <= time.estimate_ns && time.estimate_ns <= after);
    CHECK(unisono_system_to_cluster(cluster, system.tv_sec * SECOND + system.tv_nsec, &time) == UNISONO_OK);
    CHECK(before <= time.latest_ns && time.earliest_ns <= after);
}

/* Gives the next children a namespace. */
static void prepare(long long next) {
    CHECK(unshare(CLONE_NEWTIME) == 0);
    int file = open("/proc/self/timens_offsets", O_WRONLY);
    long long nanos = (next % SECOND + SECOND) % SECOND;
    CHECK(dprintf(file, "monotonic %lld %lld\n", (next - nanos) / SECOND, nanos) > 0);
    close(file);
}

static void in_namespace(long long next, void (*body)(void)) {
    int status;
    prepare(next);
    if (fork() == 0) {
        offset = next;
        body();
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static uint64_t outer_stamp;
static int64_t outer_before, outer_after;

static void reads(void) {
    unisono_time time;
    check_now();
    check_conversions();
    CHECK(unisono_stamp_to_cluster(cluster, outer_stamp, &time) == UNISONO_OK);
    CHECK(outer_before <= time.estimate_ns && time.estimate_ns <= outer_after);
    CHECK(unisono_open("serving", &cluster) == UNISONO_OK);
    check_now();
}

/* Some clocksources make a system call of clock_gettime itself. */
static void reads_without_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    check_now();
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    /* Many ticks of the kernel. */
    for (int64_t end = truth() + SECOND / 5; truth() < end;) check_now();
}

/* The kernel shows only the offsets of the children's namespace. */
static void fails_with_a_hidden_offset(void) {
    unisono_time time;
    uint64_t stamp;
    prepare(0);
    CHECK(unisono_now(cluster, &time) == UNISONO_E_TIME_NAMESPACE);
    CHECK(unisono_stamp(cluster, &stamp) == UNISONO_OK);
    CHECK(unisono_stamp_to_cluster(cluster, stamp, &time) == UNISONO_E_TIME_NAMESPACE);
}

static void nested(void) {
    check_now();
    in_namespace(2 * SECOND, reads);
}

/* A page of the first release names no namespace. */
static void reads_an_old_page(void) {
    unisono_time time;
    CHECK(unisono_open("old", &cluster) == UNISONO_OK);
    if (offset == 0) check_now();
    else CHECK(unisono_now(cluster, &time) == UNISONO_E_TIME_NAMESPACE);
}

/* The clock was opened on a host with another boot id. */
static void reads_after_a_move(void) {
    const char *boot_id = "/proc/sys/kernel/random/boot_id";
    unisono_time time;
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    CHECK(mount("/dev/null", boot_id, NULL, MS_BIND, NULL) == 0);
    CHECK(unisono_open("serving", &cluster) == UNISONO_OK);
    CHECK(unisono_now(cluster, &time) == UNISONO_E_OTHER_BOOT);
    CHECK(umount(boot_id) == 0);
    check_now();
}

int main(void) {
    const long long offsets[] = {0, 1, -20000, 4000000, 3 * SECOND, -3 * SECOND / 2, 86400 * SECOND};
    CHECK(unisono_open("serving", &cluster) == UNISONO_OK);
    outer_before = truth();
    CHECK(unisono_stamp(cluster, &outer_stamp) == UNISONO_OK);
    outer_after = truth();
    for (size_t each = 0; each < sizeof offsets / sizeof *offsets; each++) {
        in_namespace(offsets[each], reads);
        in_namespace(offsets[each], reads_an_old_page);
        check_now();
    }
    in_namespace(SECOND, nested);
    in_namespace(SECOND, reads_without_system_calls);
    in_namespace(SECOND, fails_with_a_hidden_offset);
    in_namespace(SECOND, reads_after_a_move);
    return 0;
}
