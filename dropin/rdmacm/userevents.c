/* The calls of RDMACM_1.4, whose events the core has no part in. Older headers lack them. */
#include <netdb.h>

#include "cm.h"

enum { EVENT_ADDRINFO_RESOLVED = RDMA_CM_EVENT_TIMEWAIT_EXIT + 1, EVENT_ADDRINFO_ERROR, EVENT_USER };

EXPORT int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int event_status, uint64_t arg)
{
	if (check_id(id) != 0)
		return -1;
	if ((int)event != EVENT_USER)
		return status(FAIL(EINVAL, "only RDMA_CM_EVENT_USER can be written"));
	return status(write_event(__func__, id, EVENT_USER, event_status, arg));
}

/* The name is looked up before this returns, and the outcome still comes as an event. */
EXPORT int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
				 const struct rdma_addrinfo *hints)
{
	if (check_id(id) != 0)
		return -1;
	struct cm_id *own = own_id(id);
	struct rdma_addrinfo *found = NULL;
	bool waits = own->synchronous;
	int failure = rdma_getaddrinfo(node, service, hints, &found);

	if (failure)
		failure = failure == -1 || failure == EAI_SYSTEM ? errno : EHOSTUNREACH;
	rdma_freeaddrinfo(own->addrinfo);
	own->addrinfo = failure ? NULL : found;

	int error = write_event(__func__, id, failure ? EVENT_ADDRINFO_ERROR : EVENT_ADDRINFO_RESOLVED, -failure, 0);
	return status(error || !waits ? error : await_event(id));
}

/* The list becomes the caller's, so each look-up can be queried once. */
EXPORT int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info)
{
	if (check_id(id) != 0)
		return -1;
	if (!info || !own_id(id)->addrinfo)
		return status(
			FAIL(EINVAL, "info is NULL, or no rdma_resolve_addrinfo has succeeded since the last query"));
	*info = own_id(id)->addrinfo;
	own_id(id)->addrinfo = NULL;
	return 0;
}
