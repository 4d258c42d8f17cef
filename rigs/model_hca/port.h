/* The modeled device and its one port: settings, attributes, GIDs and the link flap. */

#define GID_TABLE_LENGTH 32

struct device {
	struct ibv_device verbs;
	struct counter counter;
	char directory[PATH_MAX - 64], refusals[128];
	bool roce, gid_holes, grh_required;
	uint16_t lid;
	uint8_t lmc, speed, width, state;
	union ibv_gid address;
	int64_t flap_start, flap_end, route_time, rc_life;
	unsigned spines;
	double spine, delay, jitter, rc_extra, noise, loss;
	uint64_t seed;
};

__attribute__((noreturn)) static void die(const char *message)
{
	fprintf(stderr, "model_hca: %s\n", message);
	exit(2);
}

static union ibv_gid link_local_gid(uint16_t lid)
{
	return (union ibv_gid){ .raw = { 0xfe, 0x80, [8] = 2, [14] = lid >> 8, lid & 0xff } };
}

static union ibv_gid roce_address(const char *ip, uint16_t lid)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, 0xff, 198, 18, lid >> 8, lid & 0xff } };
	if (ip && inet_pton(AF_INET, ip, gid.raw + 12) != 1 && inet_pton(AF_INET6, ip, gid.raw) != 1)
		die(PREFIX "IP is not an IP address");
	return gid;
}

/* The low bits of a LID that pick a path, and not a port. */
static uint16_t path_bits(const struct device *device)
{
	return (1 << device->lmc) - 1;
}

static struct device device_from_environment(void)
{
	const char *directory = TEXT_SETTING("DIR"), *link = TEXT_SETTING("LINK") ?: "ib";
	if (!directory || access(directory, W_OK))
		die("set " PREFIX "DIR to a writable directory that all hosts of the fabric share");
	if (strcmp(link, "ib") && strcmp(link, "roce"))
		die(PREFIX "LINK must be ib or roce");
	struct device device = {
		.verbs = { .node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "model0" },
		.counter = counter_from_environment(),
		.roce = !strcmp(link, "roce"),
		.gid_holes = SETTING("GID_HOLES", 0, 0, 1),
		.grh_required = SETTING("GRH_REQUIRED", 0, 0, 1),
		.lid = SETTING("LID", getpid() % 0xbfff + 1, 1, 0xbfff),
		.lmc = SETTING("LMC", 0, 0, 7),
		.spines = SETTING("SPINES", 1, 1, 1024),
		.spine = SETTING("SPINE_NS", 0, 0, 1e10),
		.speed = SETTING("SPEED", 32, 1, 128),
		.width = SETTING("WIDTH", 2, 1, 16),
		.state = SETTING("PORT_STATE", IBV_PORT_ACTIVE, IBV_PORT_DOWN, IBV_PORT_ACTIVE),
		.flap_start = SETTING("FLAP_AT_NS", 1e18, 0, 1e18),
		.route_time = SETTING("ROUTE_NS", 0, 0, 1e18),
		.rc_life = SETTING("RC_LIFE_NS", 1e18, 0, 1e18),
		.delay = SETTING("DELAY_NS", 2000, 0, 1e10),
		.jitter = SETTING("JITTER_NS", 500, 0, 1e10),
		.rc_extra = SETTING("RC_EXTRA_NS", 0, 0, 1e10),
		.noise = SETTING("NOISE_NS", 2, 0, 1e6),
		.loss = SETTING("LOSS", 0, 0, 1),
		.seed = SETTING("SEED", 1, 0, UINT32_MAX),
	};
	if (device.lid & path_bits(&device))
		die(PREFIX "LID must be a multiple of 2 to the power of " PREFIX "LMC");
	device.flap_end = device.flap_start + (int64_t)SETTING("FLAP_NS", 1e8, 0, 1e18);
	device.address = device.roce ? roce_address(TEXT_SETTING("IP"), device.lid) : link_local_gid(device.lid);
	snprintf(device.directory, sizeof device.directory, "%s", directory);
	snprintf(device.refusals, sizeof device.refusals, "%s", TEXT_SETTING("REFUSE") ?: "");
	return device;
}

static bool refuses(const struct device *device, const char *what)
{
	return strstr(device->refusals, what);
}

static enum ibv_port_state port_state(const struct device *device, int64_t instant)
{
	return instant >= device->flap_start && instant < device->flap_end ? IBV_PORT_DOWN : device->state;
}

/* The one index whose packets reach anybody. */
static unsigned working_gid_index(const struct device *device, int64_t instant)
{
	return device->roce ? (device->gid_holes ? 9 : 3) + (instant >= device->flap_end ? 4 : 0) : 0;
}

/* As on mlx5, a RoCE address fills two places: v1, then v2. Returns false for a hole. */
static bool gid_at(const struct device *device, unsigned index, struct ibv_gid_entry *entry)
{
	unsigned v2_index = index | 1, working = working_gid_index(device, raw_now());
	*entry = (struct ibv_gid_entry){ .gid = device->address, .gid_index = index, .port_num = 1 };
	if (!device->roce)
		return index == 0;
	entry->gid_type = index == v2_index ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
	if (v2_index == 1)
		entry->gid = link_local_gid(device->lid);
	else if (device->gid_holes && v2_index == working - 4)
		entry->gid.raw[15] ^= 0x80;
	else
		return v2_index == working;
	return true;
}

/* Returns the errno value with which a driver would refuse the route, or 0. */
static int route_flaw(const struct device *device, const struct ibv_ah_attr *route)
{
	struct ibv_gid_entry entry;
	if (route->port_num != 1 || route->sl > 15 || (route->static_rate && refuses(device, "static-rate")))
		return EINVAL;
	if (!route->is_global)
		return device->roce || device->grh_required ? EINVAL : 0;
	return gid_at(device, route->grh.sgid_index, &entry) ? 0 : ENODATA;
}
