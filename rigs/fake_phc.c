/* Makes the loopback interface look like the second port of an adapter with two PTP clocks.
 *
 *   cc -shared -fPIC -O2 -o fake_phc.so fake_phc.c -ldl
 *   FAKE_PHC_STATE=FILE LD_PRELOAD=./fake_phc.so unisono run ...
 *
 * FILE holds a `struct state`, which a test may read and change while the daemon runs. Hardware
 * stamps are the kernel's own, carried to the fake clock. The port's clock is /dev/ptp1. The other
 * port's, /dev/ptp0, is so close to it that its stamps look right, and it stamps one packet in five.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h>
#include <linux/ethtool.h>
#include <linux/net_tstamp.h>
#include <linux/ptp_clock.h>
#include <linux/sockios.h>

#define SECOND 1000000000LL
#define OTHER_PORT 9001
#define OTHER_CLOCK_AHEAD (-300000)
#define REAL(name) ({ static __typeof__(name) *real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })

/* Instants are nanoseconds on CLOCK_REALTIME. */
struct state {
    int64_t epoch, ahead, drift_ppm;
    int64_t step_at, step;
    int64_t slew_at, slew_ppm;
    int64_t tx_type, rx_filter;
    int64_t only_ptp, unprivileged, clock_forbidden;
    int64_t worse_reads;        /* 1 takes the precise read away, 2 the extended one too. */
    int64_t precise_ns;         /* mlx5_ptp_getcrosststamp in mlx5/core/lib/clock.c waits for two firmware commands. */
    int64_t no_hardware_tx, no_hardware_rx, no_kernel_tx;
    int64_t changes;            /* Counts accepted SIOCSHWTSTAMP calls. */
    int64_t forbidden_calls;    /* Counts writable opens, and all other requests to a clock. */
};

static volatile struct state *state;
static ino_t clock_inodes[2];
static int clock_fds[2];
/* The SO_TIMESTAMPING flags of each socket, by its descriptor. */
static unsigned asked[4096];

__attribute__((constructor)) static void start(void)
{
    int fd = openat(AT_FDCWD, getenv("FAKE_PHC_STATE") ?: "", O_RDWR | O_CLOEXEC);
    state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (state == MAP_FAILED)
        abort();
    close(fd);
    for (int number = 0; number < 2; number++) {
        struct stat file;
        clock_fds[number] = memfd_create("ptp", MFD_CLOEXEC);
        if (fstat(clock_fds[number], &file))
            abort();
        clock_inodes[number] = file.st_ino;
    }
}

static int fail(int error)
{
    errno = error;
    return -1;
}

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static int64_t clock_at(int number, int64_t time)
{
    int64_t value = time + state->ahead + (time - state->epoch) * state->drift_ppm / 1000000;
    if (state->step_at && time >= state->step_at)
        value += state->step;
    if (state->slew_at && time >= state->slew_at)
        value += (time - state->slew_at) * state->slew_ppm / 1000000;
    return number == 1 ? value : value + OTHER_CLOCK_AHEAD;
}

static struct ptp_clock_time ptp_time(int64_t nanos)
{
    return (struct ptp_clock_time){.sec = nanos / SECOND, .nsec = nanos % SECOND};
}

/* A read across a bus: it takes about 700 ns, and happens anywhere in between. */
static struct ptp_clock_time slow_read(int number)
{
    int64_t began = now(), at = began + random() % 700;
    while (now() < began + 700)
        ;
    return ptp_time(clock_at(number, at));
}

static int ask_clock(int number, unsigned request, void *argument)
{
    if (request == PTP_SYS_OFFSET_PRECISE) {
        struct ptp_sys_offset_precise *pair = argument;
        if (state->worse_reads >= 1)
            return fail(EOPNOTSUPP);
        int64_t time = now();
        while (now() < time + state->precise_ns)
            ;
        pair->device = ptp_time(clock_at(number, time));
        pair->sys_realtime = ptp_time(time);
    } else if (request == PTP_SYS_OFFSET_EXTENDED) {
        struct ptp_sys_offset_extended *all = argument;
        if (state->worse_reads >= 2)
            return fail(EOPNOTSUPP);
        if (all->n_samples > PTP_MAX_SAMPLES || all->rsv[0] || all->rsv[1] || all->rsv[2])
            return fail(EINVAL);
        for (unsigned sample = 0; sample < all->n_samples; sample++) {
            all->ts[sample][0] = ptp_time(now());
            all->ts[sample][1] = slow_read(number);
            all->ts[sample][2] = ptp_time(now());
        }
    } else if (request == PTP_SYS_OFFSET) {
        struct ptp_sys_offset *all = argument;
        if (all->n_samples > PTP_MAX_SAMPLES)
            return fail(EINVAL);
        for (unsigned place = 0; place <= 2 * all->n_samples; place++)
            all->ts[place] = place % 2 ? slow_read(number) : ptp_time(now());
    } else {
        state->forbidden_calls++;
        return fail(ENOTTY);
    }
    return 0;
}

static int ask_port(unsigned request, void *data)
{
    struct hwtstamp_config *config = data;
    if (request == SIOCETHTOOL) {
        struct ethtool_ts_info *info = data;
        if (info->cmd != ETHTOOL_GET_TS_INFO)
            return fail(EOPNOTSUPP);
        *info = (struct ethtool_ts_info){
            .cmd = ETHTOOL_GET_TS_INFO,
            .so_timestamping = SOF_TIMESTAMPING_TX_HARDWARE | SOF_TIMESTAMPING_RX_HARDWARE |
                               SOF_TIMESTAMPING_RAW_HARDWARE,
            .phc_index = 1,
            .tx_types = 1 << HWTSTAMP_TX_OFF | 1 << HWTSTAMP_TX_ON | 1 << HWTSTAMP_TX_ONESTEP_SYNC,
            .rx_filters = 1 << HWTSTAMP_FILTER_NONE | 1 << HWTSTAMP_FILTER_PTP_V2_EVENT |
                          !state->only_ptp << HWTSTAMP_FILTER_ALL,
        };
    } else if (request == SIOCGHWTSTAMP) {
        *config = (struct hwtstamp_config){.tx_type = state->tx_type, .rx_filter = state->rx_filter};
    } else if (state->unprivileged) {
        return fail(EPERM);
    } else if (config->flags || (state->only_ptp && config->rx_filter == HWTSTAMP_FILTER_ALL)) {
        return fail(ERANGE);
    } else {
        state->tx_type = config->tx_type;
        state->rx_filter = config->rx_filter;
        state->changes++;
    }
    return 0;
}

int ioctl(int fd, unsigned long wide_request, ...)
{
    va_list rest;
    va_start(rest, wide_request);
    void *argument = va_arg(rest, void *);
    va_end(rest);

    unsigned request = wide_request;
    if (request == SIOCETHTOOL || request == SIOCGHWTSTAMP || request == SIOCSHWTSTAMP) {
        struct ifreq *call = argument;
        return strcmp(call->ifr_name, "lo") ? fail(ENODEV) : ask_port(request, call->ifr_data);
    }
    struct stat file;
    if (_IOC_TYPE(request) == PTP_CLK_MAGIC && !fstat(fd, &file))
        for (int number = 0; number < 2; number++)
            if (file.st_ino == clock_inodes[number])
                return ask_clock(number, request, argument);
    return REAL(ioctl)(fd, wide_request, argument);
}

int open64(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);

    if (strncmp(path, "/dev/ptp", 8))
        return REAL(open64)(path, flags, mode);
    state->forbidden_calls += (flags & O_ACCMODE) != O_RDONLY;
    if (strcmp(path + 8, "0") && strcmp(path + 8, "1"))
        return fail(ENOENT);
    return state->clock_forbidden ? fail(EACCES) : dup(clock_fds[path[8] - '0']);
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
    if (level != SOL_SOCKET || name != SO_TIMESTAMPING || (unsigned)fd >= sizeof asked / sizeof *asked)
        return REAL(setsockopt)(fd, level, name, value, size);
    memcpy(&asked[fd], value, sizeof *asked);
    unsigned flags = asked[fd] | SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE |
                     SOF_TIMESTAMPING_TX_SOFTWARE;
    return REAL(setsockopt)(fd, level, name, &flags, sizeof flags);
}

static int asks(int fd, unsigned flags)
{
    return (asked[fd] & flags) == flags;
}

/* Says which port received a message, if there is room. */
static void name_port(struct msghdr *message, size_t room, unsigned port)
{
    struct scm_ts_pktinfo info = {.if_index = port};
    struct cmsghdr *note = (void *)((char *)message->msg_control + message->msg_controllen);
    if (message->msg_controllen + CMSG_SPACE(sizeof info) > room)
        return;
    *note = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof info),
        .cmsg_level = SOL_SOCKET,
        .cmsg_type = SCM_TIMESTAMPING_PKTINFO,
    };
    memcpy(CMSG_DATA(note), &info, sizeof info);
    message->msg_controllen += CMSG_SPACE(sizeof info);
}

/* Leaves the stamps that the adapter would have given. Returns whether there is a message at all. */
static int restamp(int fd, struct msghdr *message, size_t room, int sent)
{
    struct scm_timestamping *stamps = NULL;
    int *interface = NULL;
    for (struct cmsghdr *note = CMSG_FIRSTHDR(message); note; note = CMSG_NXTHDR(message, note)) {
        void *data = CMSG_DATA(note);
        if (note->cmsg_level == SOL_SOCKET && note->cmsg_type == SCM_TIMESTAMPING)
            stamps = data;
        else if (note->cmsg_level == IPPROTO_IP && note->cmsg_type == IP_PKTINFO)
            interface = &((struct in_pktinfo *)data)->ipi_ifindex;
        else if (note->cmsg_level == IPPROTO_IPV6 && note->cmsg_type == IPV6_PKTINFO)
            interface = (int *)&((struct in6_pktinfo *)data)->ipi6_ifindex;
    }
    if (!stamps)
        return 1;

    int hardware = asks(fd, SOF_TIMESTAMPING_RAW_HARDWARE), kernel = asks(fd, SOF_TIMESTAMPING_SOFTWARE);
    if (sent) {
        /* The adapter holds one transmit stamp at a time, and so misses many. */
        hardware &= asks(fd, SOF_TIMESTAMPING_TX_HARDWARE) && state->tx_type != HWTSTAMP_TX_OFF &&
                    !state->no_hardware_tx && random() % 2;
        kernel &= asks(fd, SOF_TIMESTAMPING_TX_SOFTWARE) && !state->no_kernel_tx && !hardware;
    } else {
        hardware &= state->rx_filter == HWTSTAMP_FILTER_ALL && !state->no_hardware_rx;
    }
    if (hardware) {
        int number = random() % 5 != 0;
        int64_t value = clock_at(number, stamps->ts[0].tv_sec * SECOND + stamps->ts[0].tv_nsec);
        stamps->ts[2] = (struct timespec){.tv_sec = value / SECOND, .tv_nsec = value % SECOND};
        if (sent && interface && number == 0)
            *interface = OTHER_PORT;
        if (!sent && asks(fd, SOF_TIMESTAMPING_OPT_PKTINFO))
            name_port(message, room, number == 0 ? OTHER_PORT : 1);
    }
    if (!kernel)
        stamps->ts[0] = (struct timespec){0};
    return !sent || hardware || kernel;
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned most, int flags, struct timespec *timeout)
{
    if ((unsigned)fd >= sizeof asked / sizeof *asked || !asked[fd])
        return REAL(recvmmsg)(fd, messages, most, flags, timeout);
    unsigned count = 0;
    while (count < most) {
        struct msghdr message = messages[count].msg_hdr;
        ssize_t length = recvmsg(fd, &message, flags);
        if (length < 0)
            break;
        if (restamp(fd, &message, messages[count].msg_hdr.msg_controllen, flags & MSG_ERRQUEUE))
            messages[count++] = (struct mmsghdr){.msg_hdr = message, .msg_len = length};
    }
    return count ? (int)count : -1;
}
