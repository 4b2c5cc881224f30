/* The calls of librdmacm for features that we lack. */
#include "../verbs/unsupported.h"

/* This differs from rdma_reject only in a reason code, which MPA does not carry. Old headers lack it. */
EXPORT int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return rdma_reject(id, private_data, private_data_len);
}

#define WHAT "multicast"
UNSUPPORTED(int, rdma_join_multicast, -1);
UNSUPPORTED(int, rdma_join_multicast_ex, -1);
UNSUPPORTED(int, rdma_leave_multicast, -1);
#undef WHAT

#define WHAT "enhanced connection establishment (ECE)"
UNSUPPORTED(int, rdma_get_remote_ece, -1);
UNSUPPORTED(int, rdma_set_local_ece, -1);
#undef WHAT

#define WHAT "direct placement on an rsocket (riomap)"
UNSUPPORTED(ssize_t, riowrite, -1);
UNSUPPORTED(off_t, riomap, -1);
UNSUPPORTED(int, riounmap, -1);
#undef WHAT
