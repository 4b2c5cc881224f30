/* The device that all ids share, and the addresses that tie an id to it. */
#include <stdlib.h>

#include "cm.h"

/* Neither is ever closed. Both are guarded by warpcm_lock. */
static struct ibv_context *shared_context;
static struct ibv_pd *default_pd;
static unsigned default_pd_generation;

static struct ibv_context *get_context(void)
{
	warpcm_lock();
	struct ibv_context *context = shared_context;
	warpcm_unlock();
	if (context)
		return context;

	struct ibv_device **devices = ibv_get_device_list(NULL);
	if (!devices)
		return NULL;
	struct ibv_context *opened = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	if (!opened)
		return NULL;

	warpcm_lock();
	if (!shared_context)
		shared_context = opened;
	context = shared_context;
	warpcm_unlock();
	if (context != opened) /* another thread was quicker */
		ibv_close_device(opened);
	return context;
}

/* Makes pd the default, unless this process has one, and returns the default. */
static struct ibv_pd *offer_default_pd(struct ibv_pd *pd)
{
	warpcm_lock();
	if (!default_pd || default_pd_generation != warpcm_generation()) {
		default_pd = pd;
		default_pd_generation = warpcm_generation();
	}
	pd = default_pd;
	warpcm_unlock();
	return pd;
}

static struct ibv_pd *get_default_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = offer_default_pd(NULL);
	struct ibv_pd *made = pd ? NULL : ibv_alloc_pd(context);

	if (made)
		pd = offer_default_pd(made);
	if (made && made != pd)
		ibv_dealloc_pd(made);
	return pd;
}

EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct ibv_context *context = get_context();
	struct ibv_context **list =
		context ? (struct ibv_context **)warpcm_allocate(__func__, 2 * sizeof(void *)) : NULL;

	if (list)
		list[0] = context;
	if (num_devices)
		*num_devices = list ? 1 : 0;
	return list;
}

EXPORT void rdma_free_devices(struct ibv_context **list)
{
	free((void *)list);
}

EXPORT __be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return warpcm_endpoint_of(&id->route.addr.src_addr).port;
}

EXPORT __be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return warpcm_endpoint_of(&id->route.addr.dst_addr).port;
}

int set_addresses(struct rdma_cm_id *id, const struct warpcm_addresses *addresses)
{
	struct rdma_addr *addr = &id->route.addr;
	struct rdma_ib_addr *gids = &addr->addr.ibaddr;
	struct warpcm_claim *sockets = &own_id(id)->sockets;

	addr->src_storage = addresses->local;
	addr->dst_storage = addresses->peer;
	sockets->local = warpcm_endpoint_of(&addr->src_addr);
	sockets->peer = warpcm_endpoint_of(&addr->dst_addr);
	*gids = (struct rdma_ib_addr){sockets->local.address, sockets->peer.address, WARPCM_PKEY};
	own_id(id)->path = (struct ibv_sa_path_rec){
		.sgid = gids->sgid,
		.dgid = gids->dgid,
		.pkey = WARPCM_PKEY,
		.hop_limit = 64,
		.reversible = 1,
		.numb_path = 1,
		.mtu = IBV_MTU_4096,
	};
	if (id->verbs || is_zero_gid(&gids->sgid))
		return 0;

	struct ibv_context *context = get_context();
	id->pd = context ? get_default_pd(context) : NULL;
	if (!id->pd)
		return errno;
	id->verbs = context;
	id->port_num = WARPCM_PORT;
	return 0;
}
