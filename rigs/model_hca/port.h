/* A modeled device and its ports: settings, attributes, GIDs, and what becomes of the link. */

#define GID_TABLE_LENGTH 32
#define MAX_PORTS 2
#define NEVER INT64_MAX
#define SECOND 1000000000LL

struct port {
	char fabric[32], refusals[128];
	bool roce, gid_holes, grh_required;
	uint16_t lid;
	uint8_t lmc, speed, width, state;
	union ibv_gid address;
	int64_t trained, flap_start, flap_end, news, route_time, rc_life;
	unsigned spines, bond_size, bond_place;
	double spine, delay, jitter, rc_extra, loss;
};

struct device {
	struct ibv_device verbs;
	struct counter counter;
	char directory[PATH_MAX - 128];
	bool maps_clock, has_register;
	int64_t pcie, stamp_offset, receive_lead;
	double noise, send, send_jitter, late_sends, late_receives, lateness;
	uint32_t first_pair;
	uint64_t seed;
	int port_count;
	struct port ports[MAX_PORTS];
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
static uint16_t path_bits(const struct port *port)
{
	return (1 << port->lmc) - 1;
}

static struct port port_from_environment(void)
{
	const char *link = text_setting("LINK") ?: "ib";
	if (strcmp(link, "ib") && strcmp(link, "roce"))
		die(PREFIX "LINK must be ib or roce");
	struct port port = {
		.roce = !strcmp(link, "roce"),
		.gid_holes = setting("GID_HOLES", 0, 0, 1),
		.grh_required = setting("GRH_REQUIRED", 0, 0, 1),
		.lid = setting("LID", getpid() % 0xbfff + 1, 1, 0xbfff),
		.lmc = setting("LMC", 0, 0, 7),
		.spines = setting("SPINES", 1, 1, 1024),
		.spine = setting("SPINE_NS", 0, 0, 1e10),
		.bond_size = setting("BOND_SIZE", 1, 1, 8),
		.bond_place = setting("BOND_PLACE", 0, 0, 7),
		.speed = setting("SPEED", 32, 1, 128),
		.width = setting("WIDTH", 2, 1, 16),
		.state = setting("PORT_STATE", IBV_PORT_ACTIVE, IBV_PORT_DOWN, IBV_PORT_ACTIVE),
		.trained = setting("TRAIN_AT_NS", 0, 0, 1e18),
		.flap_start = setting("FLAP_AT_NS", 1e18, 0, 1e18),
		.news = setting("NEWS_AT_NS", 1e18, 0, 1e18),
		.route_time = setting("ROUTE_NS", 0, 0, 1e18),
		.rc_life = setting("RC_LIFE_NS", 1e18, 0, 1e18),
		.delay = setting("DELAY_NS", 2000, 0, 1e10),
		.jitter = setting("JITTER_NS", 500, 0, 1e10),
		.rc_extra = setting("RC_EXTRA_NS", 0, 0, 1e10),
		.loss = setting("LOSS", 0, 0, 1),
	};
	if (port.lid & path_bits(&port))
		die(PREFIX "LID must be a multiple of 2 to the power of " PREFIX "LMC");
	port.flap_end = port.flap_start + (int64_t)setting("FLAP_NS", 1e8, 0, 1e18);
	port.address = port.roce ? roce_address(text_setting("IP"), port.lid) : link_local_gid(port.lid);
	snprintf(port.fabric, sizeof port.fabric, "%s", text_setting("FABRIC") ?: "");
	snprintf(port.refusals, sizeof port.refusals, "%s", text_setting("REFUSE") ?: "");
	return port;
}

/* Returns false if the device's driver has not been loaded yet. */
static bool device_from_environment(const char *name, struct device *device)
{
	snprintf(scope[0], sizeof scope[0], "%s_", name);
	const char *directory = text_setting("DIR");
	if (!directory || access(directory, W_OK))
		die("set " PREFIX "DIR to a writable directory that all hosts share");
	/* libibverbs/init.c derives the transport from the node type. EFA's is unspecified. */
	bool efa = setting("EFA", 0, 0, 1), loaded = raw_now() >= setting("LOAD_AT_NS", 0, 0, 1e18);
	*device = (struct device){
		.verbs = { .node_type = efa ? IBV_NODE_UNSPECIFIED : IBV_NODE_CA,
			   .transport_type = efa ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB },
		.counter = counter_from_environment(),
		/* mlx5_ib_mmap in hw/mlx5/main.c refuses the clock's page where pages are larger. */
		.maps_clock = setting("PAGE_KIB", 4, 4, 64) == 4,
		.has_register = setting("REGISTER", 0, 0, 1),
		.pcie = setting("PCIE_NS", 300, 0, 1e7),
		.noise = setting("NOISE_NS", 2, 0, 1e6),
		.send = setting("SEND_NS", 500, 0, 1e10),
		.send_jitter = setting("SEND_JITTER_NS", 30, 0, 1e10),
		.late_sends = setting("LATE_SENDS", 0.02, 0, 1),
		.late_receives = setting("LATE_RECEIVES", 0, 0, 1),
		.lateness = setting("LATE_NS", 30000, 0, 1e10),
		.stamp_offset = setting("STAMP_OFFSET_NS", 0, -1e18, 1e18),
		.receive_lead = setting("EARLY_RECEIVE_NS", 0, 0, 1e10),
		.first_pair = setting("FIRST_QPN", 0, 0, 0xffff),
		.seed = setting("SEED", 1, 0, UINT32_MAX),
		.port_count = setting("PORTS", 1, 1, MAX_PORTS),
	};
	snprintf(device->verbs.name, sizeof device->verbs.name, "%s", name);
	snprintf(device->verbs.ibdev_path, sizeof device->verbs.ibdev_path, "%s", text_setting("SYSFS") ?: "/nonexistent");
	snprintf(device->directory, sizeof device->directory, "%s", directory);
	for (int i = 0; i < device->port_count; i++) {
		snprintf(scope[1], sizeof scope[1], "%s_%d_", name, i + 1);
		device->ports[i] = port_from_environment();
	}
	*scope[0] = *scope[1] = 0;
	return loaded;
}

static bool refuses(const struct port *port, const char *what)
{
	return strstr(port->refusals, what);
}

static enum ibv_port_state port_state(const struct port *port, int64_t instant)
{
	bool down = instant < port->trained || (instant >= port->flap_start && instant < port->flap_end);
	return down ? IBV_PORT_DOWN : port->state;
}

/* The first instant after `past` at which the port raises events, and which two. A GID table changes with
 * any address of the interface or its VLANs (core/cache.c). A new subnet manager announces itself, and asks
 * every client to register again (ibv_get_async_event(3)). */
static int64_t next_events(const struct port *port, int64_t past, enum ibv_event_type events[2])
{
	enum ibv_event_type up = port->roce ? IBV_EVENT_GID_CHANGE : IBV_EVENT_LID_CHANGE;
	const struct {
		int64_t at;
		enum ibv_event_type events[2];
	} all[] = {
		{ port->trained, { IBV_EVENT_PORT_ACTIVE, up } },
		{ port->flap_start, { IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ERR } },
		{ port->flap_end, { IBV_EVENT_PORT_ACTIVE, up } },
		{ port->news, { port->roce ? up : IBV_EVENT_SM_CHANGE, port->roce ? up : IBV_EVENT_CLIENT_REREGISTER } },
	};
	int64_t first = NEVER;
	for (unsigned i = 0; i < sizeof all / sizeof *all; i++)
		if (all[i].at > past && all[i].at < first) {
			first = all[i].at;
			memcpy(events, all[i].events, sizeof all[i].events);
		}
	return first;
}

/* The one index whose packets reach anybody. */
static unsigned working_gid_index(const struct port *port, int64_t instant)
{
	return port->roce ? (port->gid_holes ? 9 : 3) + (instant >= port->flap_end ? 4 : 0) : 0;
}

/* As on mlx5, a RoCE address fills two places: v1, then v2. Returns false for a hole. */
static bool gid_at(const struct port *port, unsigned index, struct ibv_gid_entry *entry)
{
	unsigned v2_index = index | 1, working = working_gid_index(port, raw_now());
	*entry = (struct ibv_gid_entry){ .gid = port->address, .gid_index = index, .port_num = 1 };
	if (!port->roce)
		return index == 0;
	entry->gid_type = index == v2_index ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
	if (v2_index == 1)
		entry->gid = link_local_gid(port->lid);
	else if (port->gid_holes && v2_index == working - 4)
		entry->gid.raw[15] ^= 0x80;
	else
		return v2_index == working;
	return true;
}

/* Returns the errno value with which a driver would refuse the route, or 0. */
static int route_flaw(const struct port *port, const struct ibv_ah_attr *route)
{
	struct ibv_gid_entry entry;
	if (!port || route->sl > 15 || (route->static_rate && refuses(port, "static-rate")))
		return EINVAL;
	if (!route->is_global)
		return port->roce || port->grh_required ? EINVAL : 0;
	return gid_at(port, route->grh.sgid_index, &entry) ? 0 : ENODATA;
}

static const struct port *port_of(const struct device *device, unsigned number)
{
	return number >= 1 && number <= (unsigned)device->port_count ? &device->ports[number - 1] : NULL;
}
