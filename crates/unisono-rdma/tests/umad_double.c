/*
 * A stand-in for libibumad, for what the fabric simulator cannot show. It is
 * built on the system's headers, so it checks the bindings and the request's
 * layout too. The device's name picks the behavior:
 *
 *   roce      an Ethernet port
 *   down      a port that is not active
 *   denied    opening fails as it does without permission
 *   silent    requests come back with a timeout status, as from the kernel
 *   refusing  every request is denied
 *   reset     the first handle is dead, as after a reset of the adapter
 *   moving    the subnet manager has another LID at each look
 *
 * Any other name works. Each test loads a copy of its own.
 *
 * If UMAD_DOUBLE_PATH names a file, its three bytes are a path's service level, MTU code and rate
 * code. While that file is missing, nothing is answered.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <infiniband/umad_sa.h>

enum { SM_SL = 3, DEFAULT_PKEY_INDEX = 2 };

static char device[UMAD_CA_NAME_LEN];
static uint16_t pkeys[] = { 0x8001, 0, 0x7fff };
static unsigned sm_lid = 11;
static int opened;
static struct umad_sa_packet pending;
static int has_pending, pending_status;

static int is(const char *name) { return !strcmp(device, name); }

int umad_init(void) { return 0; }
size_t umad_size(void) { return sizeof(ib_user_mad_t); }
int umad_status(void *umad) { return ((ib_user_mad_t *)umad)->status; }
int umad_release_port(umad_port_t *port) { return 0; }
int umad_close_port(int handle) { return 0; }

int umad_get_port(const char *name, int number, umad_port_t *port)
{
	snprintf(device, sizeof device, "%s", name);
	sm_lid += is("moving");
	*port = (umad_port_t){
		.portnum = 1, .base_lid = 12, .sm_lid = sm_lid, .sm_sl = SM_SL,
		.state = is("down") ? 1 : 4, .rate = 400, .pkeys = pkeys, .pkeys_size = 3,
	};
	strcpy(port->ca_name, device);
	strcpy(port->link_layer, is("roce") ? "Ethernet" : "InfiniBand");
	return 0;
}

int umad_open_port(const char *name, int number)
{
	if (is("denied")) {
		errno = EACCES;
		return -EIO;
	}
	return ++opened;
}

int umad_register(int handle, int class, int version, uint8_t rmpp, long methods[16 / sizeof(long)])
{
	return class == UMAD_CLASS_SUBN_ADM && version == UMAD_SA_CLASS_VERSION ? 0 : -EINVAL;
}

int umad_set_addr(void *umad, int lid, int qp, int sl, int qkey)
{
	ib_mad_addr_t *to = &((ib_user_mad_t *)umad)->addr;

	to->lid = htobe16(lid), to->qpn = htobe32(qp), to->sl = sl, to->qkey = htobe32(qkey);
	return 0;
}

int umad_set_pkey(void *umad, int index)
{
	((ib_user_mad_t *)umad)->addr.pkey_index = index;
	return 0;
}

int umad_send(int handle, int agent, void *umad, int length, int timeout_ms, int retries)
{
	ib_user_mad_t *request = umad;
	ib_mad_addr_t *to = &request->addr;

	if (is("reset") && handle == 1) {
		errno = ENODEV;
		return -EIO;
	}
	memcpy(&pending, request->data, sizeof pending);
	pending.mad_hdr.tid |= htobe64(0x5555ULL << 32);
	has_pending = 1;
	pending_status = ETIMEDOUT;
	if (is("silent") || timeout_ms <= 0 || be16toh(to->lid) != sm_lid || be32toh(to->qpn) != 1 ||
	    be32toh(to->qkey) != UMAD_QKEY || to->sl != SM_SL || to->pkey_index != DEFAULT_PKEY_INDEX)
		return 0;

	uint8_t path[3] = { 0, 4, 18 }; /* MTU 2048 and 300 Gb/s */
	const char *name = getenv("UMAD_DOUBLE_PATH");
	if (name) {
		FILE *file = fopen(name, "r");
		size_t whole = file ? fread(path, sizeof path, 1, file) : 0;
		if (file)
			fclose(file);
		if (!whole)
			return 0;
	}

	pending_status = 0;
	pending.mad_hdr.method = UMAD_METHOD_GET_RESP;
	if (is("refusing"))
		pending.mad_hdr.status = htobe16(UMAD_SA_STATUS_REQ_DENIED << 8);
	else if (be16toh(pending.mad_hdr.attr_id) == UMAD_ATTR_CLASS_PORT_INFO)
		((struct umad_class_port_info *)pending.data)->cap_mask2_resp_time = htobe32(~0u << 5 | 17);
	else /* The top bit means "exactly". The lifetime is 18. */
		memcpy(pending.data + 53, (uint8_t[]){ path[0], 0x80 | path[1], 0x80 | path[2], 0x80 | 18 }, 4);
	return 0;
}

int umad_recv(int handle, void *umad, int *length, int timeout_ms)
{
	ib_user_mad_t *reply = umad;

	if (!has_pending)
		return -ETIMEDOUT;
	has_pending = 0;
	reply->status = pending_status;
	*length = pending_status ? sizeof pending.mad_hdr : sizeof pending;
	memcpy(reply->data, &pending, *length);
	return 0;
}
