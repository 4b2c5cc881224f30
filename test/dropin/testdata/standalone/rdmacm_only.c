/* A program that is linked with librdmacm alone. The loader then searches the C library before libibverbs. */
#include <rdma/rdma_cma.h>

#include "../check.h"

CASE(linked_with_rdmacm_only, "")
{
	struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct rdma_cm_id *id;
	OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&loopback, PATIENCE_MS));
	SAME_TEXT(id->verbs->device->name, "warp0");
	OK(rdma_destroy_id(id));
}
