/* Modeled ConnectX adapters: a stand-in for libibverbs that needs no device, guest or root. For tests only.
 *
 *   cc -shared -fPIC -O2 -o model_hca.so model_hca.c -lm        (needs libibverbs-dev's headers)
 *
 * Give a program the result as its libibverbs. It can then send UD and RC packets of up to 256 bytes to
 * every process that has the same MODEL_HCA_DIR. Each behavior names its source where it is coded: a
 * path under providers/ or libibverbs/ is rdma-core's, and any other the kernel's drivers/infiniband.
 * Those sources give no times, so every default in nanoseconds is our own guess.
 *
 * Stamps come from a model, not from when the scheduler ran. True time is CLOCK_MONOTONIC_RAW, and
 * hca_counter.h defines an adapter's counter as an exact function of it, so that a test
 * knows every adapter's ticks at every instant. For a packet posted at t:
 *
 *   UD left        t + SEND_NS + an exponential with mean SEND_JITTER_NS
 *   UD completed   then, but a share LATE_SENDS is later by up to LATE_NS
 *   received       a delay after it left, and a share LATE_RECEIVES later by up to LATE_NS
 *   RC completed   t + delay + another delay + RC_EXTRA_NS
 *
 * Each delay is the sender's DELAY_NS plus an exponential with mean JITTER_NS. An RC packet or
 * acknowledgement also waits for the one before it. A stamp is the counter at its instant plus
 * noise, and no completion is delivered before its stamp's time.
 *
 * Settings are environment variables with the prefix MODEL_HCA_, read when devices are listed.
 * MODEL_HCA_mlx5_0_LID is for one device, and MODEL_HCA_mlx5_0_2_LID for its second port.
 * The counter's are KHZ, BITS, PPM, START, EPOCH_NS and CLAIMED_KHZ. The others:
 *
 *   DIR           a directory that exists (required)
 *   DEVICES       their names, with commas (model0)
 *   PORTS         1 or 2 (1)
 *   FABRIC        ports reach each other only if this is equal. All have the prefix fe80::, which is
 *                 OpenSM's default. A port that leads to its own NVSwitch has a fabric to itself
 *   LINK          ib or roce (ib)
 *   LID           (from the process id) on RoCE it only seeds the defaults
 *   LMC           each InfiniBand port has 2^LMC LIDs, from LID on. The same on every host (0)
 *   IP            the RoCE port's IPv4 or IPv6 address (198.18.0.0 plus LID)
 *   BOND_SIZE (1), BOND_PLACE (0)
 *                 so many cards share that address on every host, and a flow label picks one
 *   FIRST_QPN     queue pairs count up from it, so that hosts have equal numbers (random numbers)
 *   SPEED, WIDTH  active_speed and active_width, as verbs codes them (32 and 2: 4x EDR)
 *   SEND_NS (500), SEND_JITTER_NS (30), LATE_SENDS (0.02), LATE_RECEIVES (0), LATE_NS (30000)
 *   DELAY_NS (2000), JITTER_NS (500), RC_EXTRA_NS (0)
 *   SPINES (1), SPINE_NS (0)
 *                 a datagram's LID or UDP source port picks a spine, and spine n adds n times SPINE_NS
 *   PCIE_NS (300), REGISTER (0), PAGE_KIB (4), SYSFS
 *                 how the clock is read: see model_hca/clock.h
 *   NOISE_NS      each stamp is off by up to this much either way, uniformly (2)
 *   SEED          with LID, seeds delays, noise and loss (1)
 *   TRACE         a file that gets a line "ud INSTANT RATE SL FLOW" for each datagram to another port, with
 *                 its LID or source port as FLOW, and "rc RATE SL MTU TIMEOUT" for each connection. Posting
 *                 a datagram then leaves its work to the next poll, to be as quick as on a real adapter
 *
 * Faults and events:
 *
 *   CLAIMED_KHZ   156 or 156250000 is a claim that is 1000 times off
 *   STAMP_OFFSET_NS
 *                 completions are stamped on a counter that is this far ahead of the register's
 *   EARLY_RECEIVE_NS
 *                 receive stamps are this much too early
 *   REFUSE        any of timestamp-cq, timestamp-qp, clock-read, static-rate and inline, with commas
 *   EFA           1: the device is neither InfiniBand nor RoCE
 *   LOSS          the fraction of packets that this port loses on sending (0)
 *   ROUTE_NS      how long an address handle for another port takes to make, as when ARP gets no answer (0)
 *   RC_LIFE_NS    a connection fails at its first send once it is this old (never)
 *   PORT_STATE    1 down, 2 waiting for a subnet manager, 4 active (4)
 *   GRH_REQUIRED  1: InfiniBand routes need a global header, as on a virtual function
 *   GID_HOLES     1: IP is at index 9 instead of 3, behind holes, its RoCE v1 twin, and a dead
 *                 address that differs from it in one bit of the last byte
 *   LOAD_AT_NS    the instant before which the device is not listed
 *   TRAIN_AT_NS   the instant before which the link is down
 *   FLAP_AT_NS    the instant at which the link drops, for FLAP_NS (100000000). Events announce
 *                 both ends. On RoCE, IP comes back four indexes later, and the old index is dead
 *   NEWS_AT_NS    the instant of events that change nothing: a VLAN's address, or another subnet manager
 *
 * Each port is in partitions 0x7fff and 5. Misuse that a real adapter would punish in obscure ways,
 * such as overrunning a queue or freeing objects out of order, ends the process with a message.
 *
 * Not modeled: serialization and rates, partition checks, lost acknowledgements, a shorter way from a port
 * to itself, and a flap at the receiving end of an RC packet. Every send is signaled and has at most one
 * segment, and a queue pair has one completion queue.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <linux/ptp_clock.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define PREFIX "MODEL_HCA_"
#include "hca_counter.h"
#include "model_hca/port.h"
#include "model_hca/wire.h"
#include "model_hca/clock.h"

#undef ibv_query_port
#undef ibv_reg_mr

/* One lock serves everything. LOCKED holds it to the end of the block. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void unlock(int *unused)
{
	(void)unused;
	pthread_mutex_unlock(&lock);
}
#define LOCKED __attribute__((cleanup(unlock), unused)) int held = pthread_mutex_lock(&lock)

static void *refuse(int error)
{
	errno = error;
	return NULL;
}

static void *new_object(struct ibv_context *context, size_t size)
{
	__atomic_add_fetch(&adapter_of(context)->objects, 1, __ATOMIC_RELAXED);
	return allocate(size);
}

static int free_object(struct ibv_context *context, void *object)
{
	__atomic_sub_fetch(&adapter_of(context)->objects, 1, __ATOMIC_RELAXED);
	free(object);
	return 0;
}

/* Completion queues */

static struct completion_queue *new_queue(struct ibv_context *context, int size, struct ibv_comp_channel *channel)
{
	if (size < 1 || !channel)
		return refuse(EINVAL);
	struct completion_queue *queue = new_object(context, sizeof *queue + size * sizeof *queue->ring);
	queue->verbs = (struct ibv_cq_ex){ .context = context, .channel = channel, .cqe = size };
	if (channel->refcnt++)
		die("a channel serves one completion queue");
	watch(channel->fd, EPOLL_CTL_ADD, adapter_of(context)->wire, 0, NULL);
	((struct channel *)channel)->queue = queue;
	return queue;
}

static int start_poll(struct ibv_cq_ex *verbs, struct ibv_poll_cq_attr *attr)
{
	LOCKED;
	struct completion_queue *queue = (struct completion_queue *)verbs;
	if (attr->comp_mask)
		return EINVAL;
	if (queue->head == queue->tail)
		catch_up(adapter_of(verbs->context));
	if (queue->head == queue->tail)
		return ENOENT;
	queue->current = queue->ring[queue->head++ % verbs->cqe];
	if (queue->current.sender)
		queue->current.sender->sends--;
	verbs->wr_id = queue->current.verbs.wr_id;
	verbs->status = queue->current.verbs.status;
	return 0;
}

static int next_poll(struct ibv_cq_ex *verbs)
{
	return start_poll(verbs, &(struct ibv_poll_cq_attr){ 0 });
}

static void end_poll(struct ibv_cq_ex *verbs)
{
	((struct completion_queue *)verbs)->current = (struct completion){ 0 };
}

static uint32_t read_byte_len(struct ibv_cq_ex *verbs)
{
	return ((struct completion_queue *)verbs)->current.verbs.byte_len;
}

static uint64_t read_completion_ts(struct ibv_cq_ex *verbs)
{
	return ((struct completion_queue *)verbs)->current.ticks;
}

static int poll_cq(struct ibv_cq *verbs, int room, struct ibv_wc *entries)
{
	struct completion_queue *queue = (struct completion_queue *)verbs;
	int count = 0;
	while (count < room && !next_poll(&queue->verbs))
		entries[count++] = queue->current.verbs;
	return count;
}

static int req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
	LOCKED;
	set_armed((struct completion_queue *)verbs, true);
	return solicited_only ? EINVAL : 0;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	uint64_t supported = IBV_WC_EX_WITH_BYTE_LEN;
	if (!refuses(adapter_of(context)->device.ports, "timestamp-cq"))
		supported |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
	if (attr->wc_flags & ~supported)
		return refuse(EOPNOTSUPP);
	struct completion_queue *queue = new_queue(context, attr->cqe, attr->channel);
	if (!queue)
		return NULL;
	queue->timestamped = attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
	queue->verbs.start_poll = start_poll;
	queue->verbs.next_poll = next_poll;
	queue->verbs.end_poll = end_poll;
	queue->verbs.read_byte_len = attr->wc_flags & IBV_WC_EX_WITH_BYTE_LEN ? read_byte_len : NULL;
	queue->verbs.read_completion_ts = queue->timestamped ? read_completion_ts : NULL;
	return &queue->verbs;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *user_data, struct ibv_comp_channel *channel,
			     int vector)
{
	return user_data || vector ? refuse(EOPNOTSUPP) : new_queue(context, size, channel);
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
	if (((struct completion_queue *)verbs)->pairs || ((struct channel *)verbs->channel)->unacknowledged)
		die("a completion queue was destroyed with queue pairs or unacknowledged events");
	watch(verbs->channel->fd, EPOLL_CTL_DEL, adapter_of(verbs->context)->wire, 0, NULL);
	verbs->channel->refcnt--;
	return free_object(verbs->context, verbs);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = new_object(context, sizeof *channel);
	channel->verbs = (struct ibv_comp_channel){ .context = context, .fd = must(epoll_create1(EPOLL_CLOEXEC)) };
	channel->events = must(eventfd(0, EFD_NONBLOCK | EFD_SEMAPHORE | EFD_CLOEXEC));
	watch(channel->verbs.fd, EPOLL_CTL_ADD, channel->events, EPOLLIN, NULL);
	return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *verbs)
{
	if (verbs->refcnt)
		die("a channel was destroyed before its completion queue");
	close(verbs->fd);
	close(((struct channel *)verbs)->events);
	return free_object(verbs->context, verbs);
}

int ibv_get_cq_event(struct ibv_comp_channel *verbs, struct ibv_cq **queue, void **user_data)
{
	LOCKED;
	struct channel *channel = (struct channel *)verbs;
	eventfd_t one;
	catch_up(adapter_of(verbs->context));
	if (eventfd_read(channel->events, &one))
		return -1;
	channel->unacknowledged++;
	*queue = (struct ibv_cq *)channel->queue;
	*user_data = NULL;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *verbs, unsigned int count)
{
	LOCKED;
	((struct channel *)verbs->channel)->unacknowledged -= count;
}

/* Memory and routes */

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *domain = new_object(context, sizeof *domain);
	domain->context = context;
	return domain;
}

int ibv_dealloc_pd(struct ibv_pd *domain)
{
	return free_object(domain->context, domain);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *start, size_t length, int access)
{
	if (access != IBV_ACCESS_LOCAL_WRITE)
		return refuse(EOPNOTSUPP);
	struct ibv_mr *region = new_object(domain->context, sizeof *region);
	*region = (struct ibv_mr){ .context = domain->context, .pd = domain, .addr = start, .length = length };
	return region;
}

int ibv_dereg_mr(struct ibv_mr *region)
{
	return free_object(region->context, region);
}

struct address_handle {
	struct ibv_ah verbs;
	struct ibv_ah_attr route;
	uint16_t entropy;
};

static uint16_t locked_entropy_of(struct adapter *adapter, const struct ibv_ah_attr *route)
{
	LOCKED;
	return entropy_of(adapter, route);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *domain, struct ibv_ah_attr *route)
{
	const struct port *port = port_of(&adapter_of(domain->context)->device, route->port_num);
	int flaw = route_flaw(port, route);
	if (flaw)
		return refuse(flaw);
	if (!is_loopback(port, route))
		nanosleep(&(struct timespec){ port->route_time / SECOND, port->route_time % SECOND }, NULL);
	uint16_t entropy = locked_entropy_of(adapter_of(domain->context), route);
	struct address_handle *handle = new_object(domain->context, sizeof *handle);
	*handle = (struct address_handle){ { .context = domain->context, .pd = domain }, *route, entropy };
	return &handle->verbs;
}

int ibv_destroy_ah(struct ibv_ah *handle)
{
	return free_object(handle->context, handle);
}

/* Queue pairs */

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *attr)
{
	LOCKED;
	struct adapter *adapter = adapter_of(domain->context);
	const struct device *device = &adapter->device;
	struct completion_queue *queue = (struct completion_queue *)attr->send_cq;
	if (attr->recv_cq != attr->send_cq || (attr->qp_type != IBV_QPT_UD && attr->qp_type != IBV_QPT_RC) ||
	    (queue->timestamped && refuses(device->ports, "timestamp-qp")))
		return refuse(EOPNOTSUPP);
	if (attr->cap.max_inline_data && refuses(device->ports, "inline"))
		return refuse(EINVAL);
	struct queue_pair *pair = new_object(domain->context, sizeof *pair + attr->cap.max_recv_wr * sizeof *pair->receives);
	uint32_t number;
	must(getrandom(&number, sizeof number, 0));
	if (device->first_pair)
		number = device->first_pair + adapter->pairs_made++;
	pair->verbs = (struct ibv_qp){ .context = domain->context, .pd = domain, .qp_num = 2 + number % 0xfffffd,
				       .send_cq = attr->send_cq, .recv_cq = attr->recv_cq, .qp_type = attr->qp_type };
	pair->capacity = attr->cap;
	pair->pipe = -1;
	queue->pairs++;
	return &pair->verbs;
}

/* What each step from RESET to RTS must set, by ibv_modify_qp(3). Nothing optional is supported. */
static int required_attributes(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool reliable = type == IBV_QPT_RC;
	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (reliable ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	case IBV_QPS_RTR:
		return reliable * (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	case IBV_QPS_RTS:
		return IBV_QP_SQ_PSN |
		       reliable * (IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT);
	default:
		return -1;
	}
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask)
{
	LOCKED;
	struct queue_pair *pair = (struct queue_pair *)verbs;
	struct ibv_qp_attr *kept = &pair->attributes;
	if (attr->qp_state != verbs->state + 1 || mask != (IBV_QP_STATE | required_attributes(verbs->qp_type, attr->qp_state)))
		return EINVAL;
	if (mask & IBV_QP_PORT && !(pair->port = port_of(&adapter_of(verbs->context)->device, attr->port_num)))
		return EINVAL;
	if (mask & IBV_QP_QKEY) {
		if (attr->qkey >> 31)
			return EPERM;
		kept->qkey = attr->qkey;
	}
	if (mask & IBV_QP_AV) {
		int flaw = route_flaw(pair->port, &attr->ah_attr);
		if (flaw)
			return flaw;
		kept->ah_attr = attr->ah_attr;
		kept->path_mtu = attr->path_mtu;
		kept->dest_qp_num = attr->dest_qp_num;
	}
	if (mask & IBV_QP_TIMEOUT) {
		kept->sq_psn = attr->sq_psn;
		kept->timeout = attr->timeout & 31;
		kept->retry_cnt = attr->retry_cnt;
		pair->end_of_life = raw_now() + pair->port->rc_life;
		if (adapter_of(verbs->context)->trace >= 0)
			dprintf(adapter_of(verbs->context)->trace, "rc %d %d %d %d\n", kept->ah_attr.static_rate,
				kept->ah_attr.sl, kept->path_mtu, kept->timeout);
	}
	if (attr->qp_state == IBV_QPS_RTR)
		start_receiving(pair, verbs->qp_type == IBV_QPT_RC ? attr->rq_psn : kept->qkey);
	verbs->state = attr->qp_state;
	return 0;
}

/* As on rxe, the pair's completions stay in the queue. */
int ibv_destroy_qp(struct ibv_qp *verbs)
{
	LOCKED;
	struct queue_pair *pair = (struct queue_pair *)verbs;
	struct completion_queue *queue = (struct completion_queue *)verbs->send_cq;
	stop(pair, false);
	for (uint64_t i = queue->head; i != queue->tail; i++)
		if (queue->ring[i % queue->verbs.cqe].sender == pair)
			queue->ring[i % queue->verbs.cqe].sender = NULL;
	queue->pairs--;
	return free_object(verbs->context, pair);
}

static int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
	LOCKED;
	int64_t now = raw_now();
	struct adapter *adapter = adapter_of(verbs->context);
	struct queue_pair *pair = (struct queue_pair *)verbs;
	uint32_t length = request->num_sge ? request->sg_list->length : 0;
	*bad = request;
	if (verbs->state < IBV_QPS_RTS || request->next || request->opcode != IBV_WR_SEND || request->num_sge > 1 ||
	    !(request->send_flags & IBV_SEND_SIGNALED) || length > MAX_PAYLOAD ||
	    (request->send_flags & IBV_SEND_INLINE && length > pair->capacity.max_inline_data))
		return EINVAL;
	if (pair->sends == pair->capacity.max_send_wr)
		return ENOMEM;
	pair->sends++;
	struct step *step = allocate(sizeof *step);
	*step = (struct step){ .kind = TRY_RELIABLE, .due = pair->next_try, .pair = pair, .id = request->wr_id,
			       .packet = { .source = verbs->qp_num, .length = length } };
	if (length)
		memcpy(step->packet.payload, (void *)request->sg_list->addr, length);
	if (verbs->qp_type == IBV_QPT_UD) {
		step->kind = SEND_DATAGRAM;
		step->due = now;
		step->route = ((struct address_handle *)request->wr.ud.ah)->route;
		step->entropy = ((struct address_handle *)request->wr.ud.ah)->entropy;
		step->number = request->wr.ud.remote_qpn;
		step->key = request->wr.ud.remote_qkey;
		if (adapter->trace < 0)
			send_datagram(adapter, step);
	}
	schedule(adapter, step);
	bool put_off = step->kind == SEND_DATAGRAM;
	if (verbs->state == IBV_QPS_ERR)
		stop(pair, true);
	if (!put_off)
		catch_up(adapter);
	else if (!adapter->timer_due || adapter->timer_due > now)
		set_timer(adapter->timer, adapter->timer_due = now);
	return 0;
}

static int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
	LOCKED;
	struct queue_pair *pair = (struct queue_pair *)verbs;
	*bad = request;
	if (verbs->state == IBV_QPS_RESET || request->next || request->num_sge != 1)
		return EINVAL;
	if (pair->tail - pair->head == pair->capacity.max_recv_wr)
		return ENOMEM;
	pair->receives[pair->tail++ % pair->capacity.max_recv_wr] = (struct receive){ request->wr_id, *request->sg_list };
	if (verbs->state == IBV_QPS_ERR)
		stop(pair, true);
	return 0;
}

/* The device */

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct device *device = &adapter_of(context)->device;
	*attr = (struct ibv_device_attr){ .node_guid = htobe64(device->ports->lid), .phys_port_cnt = device->port_count,
					  .max_ah = INT_MAX };
	return 0;
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	const struct counter *counter = &adapter_of(context)->device.counter;
	struct ibv_device_attr_ex all = { .hca_core_clock = counter->claimed_khz, .completion_timestamp_mask = counter->mask };
	ibv_query_device(context, &all.orig_attr);
	memcpy(attr, &all, MIN(size, sizeof all));
	return input && input->comp_mask ? EINVAL : 0;
}

static const uint16_t partition_keys[] = { 0xffff, 0, 0x0005, 0x8005 };

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr, size_t size)
{
	const struct port *port = port_of(&adapter_of(context)->device, number);
	if (!port)
		return EINVAL;
	struct ibv_port_attr all = {
		.state = port_state(port, raw_now()),
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port->roce ? IBV_MTU_1024 : IBV_MTU_4096,
		.gid_tbl_len = GID_TABLE_LENGTH,
		.pkey_tbl_len = sizeof partition_keys / sizeof *partition_keys,
		.lid = port->roce ? 0 : port->lid,
		.lmc = port->roce ? 0 : port->lmc,
		.active_width = port->width,
		.active_speed = port->speed,
		.link_layer = port->roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
		.flags = port->roce || port->grh_required ? IBV_QPF_GRH_REQUIRED : 0,
	};
	memcpy(attr, &all, MIN(size, sizeof all));
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	return query_port(context, port, (struct ibv_port_attr *)attr, offsetof(struct ibv_port_attr, flags));
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
		      uint32_t flags, size_t size)
{
	const struct port *own = port_of(&adapter_of(context)->device, port);
	if (!own || index >= GID_TABLE_LENGTH || flags || size < sizeof *entry)
		return EINVAL;
	return gid_at(own, index, entry) ? 0 : ENODATA;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
	if (!port_of(&adapter_of(context)->device, port) || (size_t)index >= sizeof partition_keys / sizeof *partition_keys)
		return errno = EINVAL, -1;
	*key = htons(partition_keys[index]);
	return 0;
}

/* The port whose events come next, when they do, and which they are. */
static int next_eventful_port(const struct adapter *adapter, int64_t *due, enum ibv_event_type events[2])
{
	int first = 0;
	*due = NEVER;
	for (int i = 0; i < adapter->device.port_count; i++)
		if (next_events(&adapter->device.ports[i], adapter->events[i].past, events) < *due)
			*due = next_events(&adapter->device.ports[first = i], adapter->events[i].past, events);
	next_events(&adapter->device.ports[first], adapter->events[first].past, events);
	return first;
}

static void await_events(struct adapter *adapter)
{
	enum ibv_event_type events[2];
	int64_t due;
	next_eventful_port(adapter, &due, events);
	set_timer(adapter->verbs.context.async_fd, due);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	LOCKED;
	struct adapter *adapter = adapter_of(context);
	uint64_t expirations;
	if (read(context->async_fd, &expirations, sizeof expirations) < 0)
		return -1;
	enum ibv_event_type events[2];
	int64_t due;
	int port = next_eventful_port(adapter, &due, events);
	bool is_due = due <= raw_now();
	if (is_due) {
		*event = (struct ibv_async_event){ .element.port_num = port + 1, .event_type = events[adapter->events[port].taken] };
		if (!(adapter->events[port].taken ^= 1))
			adapter->events[port].past = due;
	}
	await_events(adapter);
	return is_due ? 0 : (errno = EAGAIN, -1);
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	(void)event;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	LOCKED;
	char *names = strdup(text_setting("DEVICES") ?: "model0"), *rest = names;
	struct ibv_device **list = allocate((strlen(names) + 1) * sizeof *list);
	struct device device;
	int listed = 0;
	for (char *name; (name = strsep(&rest, ","));)
		if (device_from_environment(name, &device))
			list[listed++] = memcpy(allocate(sizeof device), &device, sizeof device);
	free(names);
	if (count)
		*count = listed;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	for (int i = 0; list[i]; i++)
		free(list[i]);
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	LOCKED;
	struct adapter *adapter = allocate(sizeof *adapter);
	adapter->device = *(struct device *)device;
	adapter->verbs = (struct verbs_context){
		.query_port = query_port,
		.query_rt_values = query_rt_values,
		.create_cq_ex = create_cq_ex,
		.query_device_ex = query_device_ex,
		.sz = sizeof adapter->verbs,
		.context = {
			.device = &adapter->device.verbs,
			.ops = { .poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send, .post_recv = post_recv },
			.cmd_fd = -1,
			.async_fd = must(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)),
			.num_comp_vectors = 1,
			.abi_compat = __VERBS_ABI_IS_EXTENDED,
		},
	};
	const char *trace = text_setting("TRACE");
	adapter->trace = trace ? must(open(trace, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) : -1;
	TAILQ_INIT(&adapter->agenda);
	adapter->wire = must(epoll_create1(EPOLL_CLOEXEC));
	adapter->timer = must(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
	watch(adapter->wire, EPOLL_CTL_ADD, adapter->timer, EPOLLIN, NULL);
	/* Mixing the bits keeps neighboring seeds from giving related sequences. */
	adapter->random = (adapter->device.seed << 16 | adapter->device.ports->lid) * 0x9e3779b97f4a7c15ULL;
	adapter->random ^= adapter->random >> 31;
	for (int i = 0; i < MAX_PORTS; i++)
		adapter->events[i].past = raw_now();
	await_events(adapter);
	note_clock(&adapter->device);
	return &adapter->verbs.context;
}

int ibv_close_device(struct ibv_context *context)
{
	struct adapter *adapter = adapter_of(context);
	if (adapter->objects)
		die("a device was closed before its objects were freed");
	close(context->async_fd);
	if (adapter->trace >= 0)
		close(adapter->trace);
	if (adapter->clock_page)
		munmap(adapter->clock_page, CLOCK_PAGE);
	close(adapter->timer);
	close(adapter->wire);
	free(adapter);
	return 0;
}
