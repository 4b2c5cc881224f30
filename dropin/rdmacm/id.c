/* Ids: making them, their options, and their addresses. */
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "cm.h"

struct rdma_cm_id *new_id(void)
{
	struct cm_id *id = NEW(struct cm_id);

	if (!id)
		return NULL;
	id->rdma.ps = RDMA_PS_TCP;
	id->rdma.qp_type = IBV_QPT_RC;
	warpcm_source_init(&id->events, -1);
	warpcm_claim_add(&id->sockets);
	return &id->rdma;
}

static void free_id(struct rdma_cm_id *id)
{
	close_events(id);
	warpcm_claim_remove(&own_id(id)->sockets);
	rdma_freeaddrinfo(own_id(id)->addrinfo);
	free(id);
}

EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
			  enum rdma_port_space ps)
{
	if (ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB || ps == RDMA_PS_IB)
		return status(FAIL(EOPNOTSUPP, "only the port space RDMA_PS_TCP is supported"));
	if (!id || ps != RDMA_PS_TCP)
		return status(FAIL(EINVAL, "id is NULL, or %#x is no port space", ps));
	struct rdma_cm_id *made = warpcm_load(__func__) == 0 ? new_id() : NULL;
	if (!made)
		return -1;
	made->context = context;

	int error = set_channel(made, channel);
	if (!error)
		error = CORE(create_id, made, &cm_callbacks);
	if (error)
		free_id(made);
	else
		*id = made;
	return status(error);
}

EXPORT int rdma_destroy_id(struct rdma_cm_id *id)
{
	int error = CORE(destroy_id, id);

	if (!error)
		free_id(id);
	return status(error);
}

int check_id(struct rdma_cm_id *id)
{
	struct warpcm_addresses addresses;

	return CORE(query_id, id, &addresses);
}

EXPORT int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	return check_id(id) != 0 ? -1 : status(set_channel(id, channel));
}

EXPORT int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
	bool is_byte = optname == RDMA_OPTION_ID_TOS || optname == RDMA_OPTION_ID_ACK_TIMEOUT;
	size_t size = is_byte ? sizeof(uint8_t) : sizeof(int);
	int value;

	if (level != RDMA_OPTION_ID || optname < RDMA_OPTION_ID_TOS || optname > RDMA_OPTION_ID_ACK_TIMEOUT)
		return status(FAIL(EOPNOTSUPP, "the option %d at level %d is not supported", optname, level));
	if (!optval || optlen != size)
		return status(FAIL(EINVAL, "the option %d takes a value of %zu bytes, not %zu", optname, size, optlen));
	if (is_byte)
		value = *(uint8_t *)optval;
	else
		memcpy(&value, optval, sizeof(value));
	return status(CORE(set_option, id, optname, value));
}

/* Follows a call that may have bound the id, and failed with error. */
static int update_addresses(struct rdma_cm_id *id, int error)
{
	struct warpcm_addresses addresses;

	if (!error)
		error = CORE(query_id, id, &addresses);
	return status(error ? error : set_addresses(id, &addresses));
}

int check_source(const char *call, const struct sockaddr *addr)
{
	const char *device = warpcm_settings()->device;
	union ibv_gid gid = warpcm_endpoint_of(addr).address;

	if (*device && !is_zero_gid(&gid) && warpcm_gid_index(&gid) < 0)
		return warpcm_fail(call, ENODEV, "the address is not one of %s, the only port that may be used",
				   device);
	return 0;
}

static bool is_loopback(const union ibv_gid *gid)
{
	return IN6_IS_ADDR_LOOPBACK(gid->raw) || (IN6_IS_ADDR_V4MAPPED(gid->raw) && gid->raw[12] == IN_LOOPBACKNET);
}

static bool only_loopback(struct ibv_context *context)
{
	union ibv_gid first;

	return ibv_query_gid(context, WARPCM_PORT, 0, &first) == 0 && is_loopback(&first);
}

EXPORT int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	if (!addr)
		return status(FAIL(EINVAL, "the address is NULL"));
	if (check_source(__func__, addr) != 0 || update_addresses(id, CORE(bind_addr, id, addr)) != 0)
		return -1;

	/* On Linux a loopback address gives no device. libfabric binds one, with no port, to learn
	 * whether it should look for real addresses. */
	struct warpcm_endpoint local = warpcm_endpoint_of(addr);
	if (!local.port && is_loopback(&local.address) && !only_loopback(id->verbs)) {
		id->verbs = NULL;
		id->pd = NULL;
	}
	return 0;
}

EXPORT int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	int error = CORE(listen, id, backlog);

	if (!error)
		own_id(id)->listening = true;
	return update_addresses(id, error);
}

EXPORT int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
			     int timeout_ms)
{
	if (src_addr && check_source(__func__, src_addr) != 0)
		return -1;
	return CORE_WITH_EVENT(resolve_addr, id, src_addr, dst_addr, timeout_ms);
}

EXPORT int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	return CORE_WITH_EVENT(resolve_route, id, timeout_ms);
}
