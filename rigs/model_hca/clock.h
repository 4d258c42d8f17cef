/* The three ways to read a modeled adapter's counter. A read over PCIe takes PCIE_NS each way.
 *
 * ibv_query_rt_values_ex   reads the high word, the low word and the high word again: mlx5_read_clock in
 *                          providers/mlx5/verbs.c. It fails unless PAGE_KIB is 4.
 * mlx5dv_query_device      with REGISTER=1, on x86-64, gives the address of those two big-endian words. A
 *                          load from it traps, which takes microseconds more than a real one would.
 * /dev/ptpN                takes PTP_SYS_OFFSET_EXTENDED_CYCLES if SYSFS, the device's directory, has
 *                          device/ptp/ptpN. The kernel's clock is read around the low word, and the count is
 *                          split like nanoseconds: mlx5_ptp_getcyclesx in mlx5/core/lib/clock.c. For this
 *                          the model must also be in LD_PRELOAD.
 */

#define CLOCK_PAGE 4096
#define MAX_CLOCKS 32
#define GET_CYCLES _IOWR(PTP_CLK_MAGIC, 22, struct ptp_sys_offset_extended)

static void spin_until(int64_t instant)
{
	while (raw_now() < instant)
		;
}

/* Makes an odd number of round trips, and gives the count that the middle one found. */
static uint64_t read_over_pcie(const struct device *device, int trips)
{
	int64_t began = raw_now();
	uint64_t ticks = counter_at(&device->counter, began + trips * device->pcie);
	spin_until(began + 2 * trips * device->pcie);
	return ticks;
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	const struct device *device = &adapter_of(context)->device;
	if (!device->maps_clock || refuses(device->ports, "clock-read")) {
		values->comp_mask = 0;
		return EOPNOTSUPP;
	}
	if (values->comp_mask &= IBV_VALUES_MASK_RAW_CLOCK)
		values->raw_clock = (struct timespec){ .tv_nsec = read_over_pcie(device, 3) };
	return 0;
}

/* The one register that is mapped, and the one device that has a PTP clock. */
static struct adapter *mapped;
static struct device with_ptp;
static int ptp_fd = -1;

static void note_clock(const struct device *device)
{
	if (!access(device->verbs.ibdev_path, F_OK))
		with_ptp = *device;
}

#ifdef __x86_64__
/* Fills the register, and lets one instruction run. */
static void trap_load(int number, siginfo_t *fault, void *context)
{
	greg_t *flags = &((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL], single_step = 0x100;
	if (number == SIGSEGV && (size_t)((char *)fault->si_addr - (char *)mapped->clock_page) >= CLOCK_PAGE)
		abort();
	mprotect(mapped->clock_page, CLOCK_PAGE, number == SIGSEGV ? PROT_READ | PROT_WRITE : PROT_NONE);
	if (number == SIGSEGV)
		*(uint64_t *)mapped->clock_page = htobe64(read_over_pcie(&mapped->device, 1));
	*flags = number == SIGSEGV ? *flags | single_step : *flags & ~single_step;
}

int mlx5dv_query_device(struct ibv_context *context, struct mlx5dv_context *attributes)
{
	struct adapter *adapter = adapter_of(context);
	bool maps = adapter->device.has_register && adapter->device.maps_clock;
	if (!(attributes->comp_mask &= maps ? MLX5DV_CONTEXT_MASK_HCA_CORE_CLOCK : 0))
		return 0;
	struct sigaction action = { .sa_sigaction = trap_load, .sa_flags = SA_SIGINFO };
	mapped = adapter;
	attributes->hca_core_clock = adapter->clock_page = mmap(NULL, CLOCK_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return sigaction(SIGSEGV, &action, NULL) || sigaction(SIGTRAP, &action, NULL);
}
#endif

int open64(const char *path, int flags, ...)
{
	va_list rest;
	va_start(rest, flags);
	mode_t mode = va_arg(rest, mode_t);
	va_end(rest);
	if (*with_ptp.verbs.name && !strncmp(path, "/dev/ptp", 8))
		return ptp_fd = open("/dev/null", flags);
	return openat(AT_FDCWD, path, flags, mode);
}

static struct ptp_clock_time split(uint64_t nanos)
{
	return (struct ptp_clock_time){ .sec = nanos / SECOND, .nsec = nanos % SECOND };
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;
	va_start(rest, request);
	struct ptp_sys_offset_extended *all = va_arg(rest, void *);
	va_end(rest);
	if (fd != ptp_fd || request != GET_CYCLES)
		return ((int (*)(int, unsigned long, void *))dlsym(RTLD_NEXT, "ioctl"))(fd, request, all);
	/* The second word names the kernel's clock. Only the raw one is modeled. */
	if (all->n_samples > PTP_MAX_SAMPLES || ((unsigned *)all)[1] != CLOCK_MONOTONIC_RAW)
		return errno = EINVAL, -1;
	for (unsigned i = 0; i < all->n_samples; i++) {
		read_over_pcie(&with_ptp, 1);
		all->ts[i][0] = split(raw_now());
		all->ts[i][1] = split(read_over_pcie(&with_ptp, 1) & with_ptp.counter.mask);
		all->ts[i][2] = split(raw_now());
		read_over_pcie(&with_ptp, 1);
	}
	return 0;
}
