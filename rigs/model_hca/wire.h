/* The modeled fabric: how packets travel, and when they complete.
 *
 * A queue pair that can receive owns a named pipe in the fabric's directory. The name holds its
 * fabric, its port, its number and its queue key (UD) or first sequence number (RC), so a packet with any of
 * them wrong is lost. A packet carries the instant at which the model says that it arrives.
 * There is no thread: the adapter catches up with the present whenever it is called.
 */

#define MAX_PAYLOAD 256
#define ROUTE_HEADER 40

struct packet {
	int64_t arrival;
	uint32_t source, length;
	uint8_t payload[MAX_PAYLOAD];
};

/* Something due to happen to a queue pair. */
struct step {
	TAILQ_ENTRY(step) link;
	enum { ARRIVE, SEND_DATAGRAM, COMPLETE_SEND, TRY_RELIABLE } kind;
	int64_t due;
	struct queue_pair *pair;
	uint64_t id;
	struct packet packet;
	struct ibv_ah_attr route; /* with number and key, where a datagram goes */
	uint32_t number, key;
	uint16_t entropy;
};

struct adapter {
	struct verbs_context verbs;
	struct device device;
	TAILQ_HEAD(agenda, step) agenda; /* by time, then by age */
	int wire; /* an epoll of the pipes and the timer */
	int timer, trace;
	int64_t timer_due;
	int objects;
	struct {
		int64_t past; /* the instant of the last events that were taken */
		int taken;    /* of the next two */
	} events[MAX_PORTS];
	uint32_t pairs_made;
	void *clock_page;
	uint64_t random;
};

struct channel {
	struct ibv_comp_channel verbs; /* its descriptor is an epoll of `events` and, while armed, the wire */
	int events;
	struct completion_queue *queue;
	unsigned unacknowledged;
};

struct completion {
	struct ibv_wc verbs;
	uint64_t ticks;
	struct queue_pair *sender; /* whose send slot is freed when this is polled */
};

struct completion_queue {
	struct ibv_cq_ex verbs;
	bool armed, timestamped;
	int pairs;
	uint64_t head, tail;
	struct completion current, ring[];
};

struct receive {
	uint64_t id;
	struct ibv_sge buffer;
};

struct queue_pair {
	struct ibv_qp verbs;
	struct ibv_qp_cap capacity;
	struct ibv_qp_attr attributes;
	int pipe;
	char pipe_path[PATH_MAX];
	unsigned sends, failed_tries;
	const struct port *port;
	int64_t last_departure, last_completion, last_receipt;
	int64_t next_try, last_arrival, last_acknowledgement, end_of_life;
	uint64_t head, tail;
	struct receive receives[];
};

static struct adapter *adapter_of(struct ibv_context *context)
{
	return (struct adapter *)verbs_get_ctx(context);
}

static int must(int result)
{
	if (result < 0)
		die(strerror(errno));
	return result;
}

static void *allocate(size_t size)
{
	return calloc(1, size) ?: (die("out of memory"), NULL);
}

static void watch(int epoll, int operation, int fd, uint32_t events, void *owner)
{
	must(epoll_ctl(epoll, operation, fd, &(struct epoll_event){ .events = events, .data.ptr = owner }));
}

/* Timers cannot run on the raw clock, so this one may fire a little early. Setting it clears it. */
static void set_timer(int timer, int64_t due)
{
	int64_t now = raw_now(), wait = due == NEVER ? 0 : MAX(due - now, 1);
	must(timerfd_settime(timer, 0, &(struct itimerspec){ .it_value = { wait / 1000000000, wait % 1000000000 } }, NULL));
}

/* In (0, 1), from the top bits of a 64-bit linear congruential generator. */
static double uniform(struct adapter *adapter)
{
	adapter->random = adapter->random * 6364136223846793005ULL + 1442695040888963407ULL;
	return ((adapter->random >> 24) + 0.5) / (1ULL << 40);
}

/* The field that the fabric picks a path by. In rdma-core's providers/mlx5/verbs.c, mlx5_create_ah
 * sets the LID, or on RoCE v2 a UDP source port: folded from the flow label, or random for label 0. */
static uint16_t entropy_of(struct adapter *adapter, const struct ibv_ah_attr *route)
{
	uint32_t label = route->grh.flow_label & 0xfffff;
	if (!port_of(&adapter->device, route->port_num)->roce)
		return route->dlid;
	return 0xc000 | (label ? (label & 0x3fff) ^ label >> 14 : (unsigned)(uniform(adapter) * 0x4000));
}

/* A subnet manager routes the LIDs of a port over different spines. An Ethernet switch hashes, with
 * a seed of its own. */
static int64_t spine_delay(const struct port *port, uint16_t entropy)
{
	uint64_t hash = (uint64_t)port->lid << 16 | entropy;
	for (int round = 0; round < 3; round++)
		hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15ULL;
	unsigned choice = port->roce ? hash >> 32 : (unsigned)(entropy & path_bits(port)) + (entropy >> port->lmc);
	return llround(choice % port->spines * port->spine);
}

static int64_t wire_delay(struct adapter *adapter, const struct port *port)
{
	return llround(port->delay - port->jitter * log(uniform(adapter)));
}

/* ConnectX takes a stamp when it writes the completion, not at the wire: see the kernel's "net/mlx5e: Add TX
 * port timestamp support". providers/mlx5/cq.c reads that stamp for sends and receives alike. */
static int64_t lateness(struct adapter *adapter, double share)
{
	return share > 0 && uniform(adapter) < share ? llround(uniform(adapter) * adapter->device.lateness) : 0;
}

static void schedule(struct adapter *adapter, struct step *step)
{
	struct step *earlier = TAILQ_LAST(&adapter->agenda, agenda);
	while (earlier && earlier->due > step->due)
		earlier = TAILQ_PREV(earlier, agenda, link);
	if (earlier)
		TAILQ_INSERT_AFTER(&adapter->agenda, earlier, step, link);
	else
		TAILQ_INSERT_HEAD(&adapter->agenda, step, link);
}

static void set_armed(struct completion_queue *queue, bool armed)
{
	queue->armed = armed;
	watch(queue->verbs.channel->fd, EPOLL_CTL_MOD, adapter_of(queue->verbs.context)->wire, armed ? EPOLLIN : 0, NULL);
}

static void complete(struct queue_pair *pair, struct ibv_wc verbs, int64_t instant)
{
	struct adapter *adapter = adapter_of(pair->verbs.context);
	struct completion_queue *queue = (struct completion_queue *)pair->verbs.send_cq;
	if (queue->tail - queue->head == (unsigned)queue->verbs.cqe)
		die("a completion queue overran");
	instant += llround((2 * uniform(adapter) - 1) * adapter->device.noise);
	instant += adapter->device.stamp_offset - (verbs.opcode == IBV_WC_RECV ? adapter->device.receive_lead : 0);
	verbs.qp_num = pair->verbs.qp_num;
	queue->ring[queue->tail++ % queue->verbs.cqe] = (struct completion){
		.verbs = verbs,
		.ticks = counter_at(&adapter->device.counter, instant) & adapter->device.counter.mask,
		.sender = verbs.opcode == IBV_WC_SEND ? pair : NULL,
	};
	if (queue->armed) {
		set_armed(queue, false);
		must(eventfd_write(((struct channel *)queue->verbs.channel)->events, 1));
	}
}

/* A balancing bond's GID is on each of its cards (core/roce_gid_mgmt.c). `place` is the card that the switch picks. */
static void name_pipe(char *path, const struct queue_pair *pair, uint16_t lid, const union ibv_gid *gid, unsigned place,
		      uint32_t number, uint32_t key)
{
	const char *directory = adapter_of(pair->verbs.context)->device.directory;
	char port[INET6_ADDRSTRLEN];
	if (pair->port->roce)
		inet_ntop(AF_INET6, gid->raw, port, sizeof port);
	else
		snprintf(port, sizeof port, "lid%u", lid);
	if (snprintf(path, PATH_MAX, "%s/%s-%s-%u-%x-%x", directory, pair->port->fabric, port, place, number, key) >= PATH_MAX)
		die(PREFIX "DIR is too long");
}

static void start_receiving(struct queue_pair *pair, uint32_t key)
{
	struct adapter *adapter = adapter_of(pair->verbs.context);
	const struct port *port = pair->port;
	name_pipe(pair->pipe_path, pair, port->lid, &port->address, port->bond_place, pair->verbs.qp_num, key);
	unlink(pair->pipe_path); /* a killed process may have had the same number */
	must(mkfifo(pair->pipe_path, 0600));
	pair->pipe = must(open(pair->pipe_path, O_RDWR | O_NONBLOCK | O_CLOEXEC));
	must(fcntl(pair->pipe, F_SETPIPE_SZ, pair->capacity.max_recv_wr * 3 / 2 * sizeof(struct packet)));
	watch(adapter->wire, EPOLL_CTL_ADD, pair->pipe, EPOLLIN, pair);
}

/* Takes the pair off the fabric. With `flush`, its posted work completes in error. */
static void stop(struct queue_pair *pair, bool flush)
{
	struct adapter *adapter = adapter_of(pair->verbs.context);
	struct ibv_wc flushed = { .status = IBV_WC_WR_FLUSH_ERR, .opcode = IBV_WC_SEND };
	pair->verbs.state = IBV_QPS_ERR;
	if (pair->pipe >= 0) {
		watch(adapter->wire, EPOLL_CTL_DEL, pair->pipe, 0, NULL);
		unlink(pair->pipe_path);
		close(pair->pipe);
		pair->pipe = -1;
	}
	for (struct step *step = TAILQ_FIRST(&adapter->agenda), *next; step; step = next) {
		next = TAILQ_NEXT(step, link);
		if (step->pair != pair)
			continue;
		flushed.wr_id = step->id;
		if (flush && step->kind != ARRIVE)
			complete(pair, flushed, 0);
		TAILQ_REMOVE(&adapter->agenda, step, link);
		free(step);
	}
	for (flushed.opcode = IBV_WC_RECV; flush && pair->head != pair->tail;) {
		flushed.wr_id = pair->receives[pair->head++ % pair->capacity.max_recv_wr].id;
		complete(pair, flushed, 0);
	}
}

static bool is_loopback(const struct port *port, const struct ibv_ah_attr *route)
{
	return port->roce ? !memcmp(&route->grh.dgid, &port->address, sizeof port->address) : route->dlid == port->lid;
}

/* Returns 0, or EAGAIN if the receiver is not keeping up, or another errno value if it is unreachable. */
static int transmit(struct queue_pair *pair, const struct ibv_ah_attr *route, uint32_t number, uint32_t key,
		    const struct packet *packet, int64_t now)
{
	const struct port *port = pair->port;
	char path[PATH_MAX];
	if (port_state(port, now) != IBV_PORT_ACTIVE || uniform(adapter_of(pair->verbs.context)) < port->loss ||
	    (route->is_global && route->grh.sgid_index != working_gid_index(port, now)))
		return ENETUNREACH;
	unsigned place = is_loopback(port, route) ? port->bond_place : route->grh.flow_label % port->bond_size;
	name_pipe(path, pair, route->dlid & ~path_bits(port), &route->grh.dgid, place, number, key);
	/* Opening fails if the owner has died. A write this short is all or nothing. */
	int pipe = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
	if (pipe < 0)
		return errno;
	int error = write(pipe, packet, sizeof *packet) < 0 ? errno : 0;
	close(pipe);
	return error;
}

/* Sends a datagram as of the instant at which it was posted. */
static void send_datagram(struct adapter *adapter, struct step *step)
{
	const struct device *device = &adapter->device;
	struct queue_pair *pair = step->pair;
	if (adapter->trace >= 0 && !is_loopback(pair->port, &step->route))
		dprintf(adapter->trace, "ud %lld %d %d %d\n", (long long)step->due, step->route.static_rate, step->route.sl,
			step->entropy);
	int64_t ready = step->due + llround(device->send - device->send_jitter * log(uniform(adapter)));
	int64_t left = pair->last_departure = MAX(ready, pair->last_departure), late = lateness(adapter, device->late_sends);
	step->packet.arrival = left + wire_delay(adapter, pair->port) + spine_delay(pair->port, step->entropy);
	transmit(pair, &step->route, step->number, step->key, &step->packet, left);
	/* A send queue completes in order, so a late completion holds up those behind it. */
	step->kind = COMPLETE_SEND;
	step->due = pair->last_completion = MAX(left + late, pair->last_completion);
}

/* Sends a reliable packet, and schedules its acknowledgement or its next try. Returns false on giving up. */
static bool try_reliable(struct adapter *adapter, struct step *step, int64_t now)
{
	struct queue_pair *pair = step->pair;
	const struct ibv_qp_attr *path = &pair->attributes;
	if (now >= pair->end_of_life)
		return false;
	step->due = pair->next_try;
	/* An earlier packet that is waiting for its next try holds this one back. */
	if (pair->next_try <= now) {
		int64_t arrival = now + wire_delay(adapter, pair->port);
		step->packet.arrival = MAX(arrival, pair->last_arrival);
		int error = transmit(pair, &path->ah_attr, path->dest_qp_num, path->sq_psn, &step->packet, now);
		if (!error) {
			int64_t back = step->packet.arrival + wire_delay(adapter, pair->port) + llround(pair->port->rc_extra);
			pair->last_arrival = step->packet.arrival;
			pair->failed_tries = 0;
			step->kind = COMPLETE_SEND;
			step->due = pair->last_acknowledgement = MAX(back, pair->last_acknowledgement);
		} else if (error == EAGAIN) {
			step->due = pair->next_try = now + 1000000;
		} else if (pair->failed_tries++ < path->retry_cnt) {
			step->due = pair->next_try = now + (4096LL << path->timeout);
		} else {
			return false;
		}
	}
	schedule(adapter, step);
	return true;
}

static void arrive(struct queue_pair *pair, const struct packet *packet, int64_t completed)
{
	bool datagram = pair->verbs.qp_type == IBV_QPT_UD;
	if (datagram && (pair->head == pair->tail || port_state(pair->port, packet->arrival) != IBV_PORT_ACTIVE))
		return;
	struct receive *receive = &pair->receives[pair->head++ % pair->capacity.max_recv_wr];
	unsigned header = datagram ? ROUTE_HEADER : 0, length = header + packet->length;
	if (length > receive->buffer.length)
		die("a receive buffer is too short");
	memset((void *)receive->buffer.addr, 0xee, header);
	memcpy((char *)receive->buffer.addr + header, packet->payload, packet->length);
	struct ibv_wc done = { .wr_id = receive->id, .opcode = IBV_WC_RECV, .byte_len = length, .src_qp = packet->source };
	complete(pair, done, completed);
}

static void read_pipes(struct adapter *adapter)
{
	struct epoll_event ready[128];
	int count = epoll_wait(adapter->wire, ready, 128, 0);
	for (int i = 0; i < count; i++) {
		struct step step = { .kind = ARRIVE, .pair = ready[i].data.ptr };
		if (!step.pair)
			adapter->timer_due = 0; /* it fired, and must be set again */
		while (step.pair && read(step.pair->pipe, &step.packet, sizeof step.packet) == sizeof step.packet) {
			/* The acknowledgement does not wait for the completion. */
			int64_t completed = step.packet.arrival + lateness(adapter, adapter->device.late_receives);
			bool in_order = step.pair->verbs.qp_type == IBV_QPT_RC;
			step.due = step.pair->last_receipt = MAX(completed, in_order ? step.pair->last_receipt : 0);
			schedule(adapter, memcpy(allocate(sizeof step), &step, sizeof step));
		}
	}
}

/* A reliable packet waits for a receive buffer, where a datagram is dropped. */
static struct step *first_runnable(struct adapter *adapter)
{
	struct step *step = TAILQ_FIRST(&adapter->agenda);
	while (step && step->kind == ARRIVE && step->pair->verbs.qp_type == IBV_QPT_RC && step->pair->head == step->pair->tail)
		step = TAILQ_NEXT(step, link);
	return step;
}

/* Does everything that is due, and sets the timer for the rest. */
static void catch_up(struct adapter *adapter)
{
	read_pipes(adapter);
	/* Waiting out the noise keeps a stamp from lying in the future. */
	int64_t now = raw_now(), noise = ceil(adapter->device.noise);
	struct step *step;
	while ((step = first_runnable(adapter)) && step->due + noise <= now) {
		TAILQ_REMOVE(&adapter->agenda, step, link);
		if (step->kind == SEND_DATAGRAM) {
			send_datagram(adapter, step);
			schedule(adapter, step);
			continue;
		} else if (step->kind == ARRIVE) {
			arrive(step->pair, &step->packet, step->due);
		} else if (step->kind == COMPLETE_SEND) {
			complete(step->pair, (struct ibv_wc){ .wr_id = step->id }, step->due);
		} else if (try_reliable(adapter, step, now)) {
			continue;
		} else {
			complete(step->pair, (struct ibv_wc){ .wr_id = step->id, .status = IBV_WC_RETRY_EXC_ERR }, 0);
			stop(step->pair, true);
		}
		free(step);
	}
	int64_t due = step ? step->due + noise : NEVER;
	if (due != adapter->timer_due)
		set_timer(adapter->timer, adapter->timer_due = due);
}
