/* The calls of librdmacm for features that we lack. */
#include "../verbs/unsupported.h"

#include <poll.h>
#include <rdma/rsocket.h>
#include <sys/select.h>

/* No descriptor is an rsocket, and on all others these two are poll and select. */

EXPORT int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	return poll(fds, nfds, timeout);
}

EXPORT int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds, struct timeval *timeout)
{
	return select(nfds, readfds, writefds, exceptfds, timeout);
}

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

#define WHAT "the rsocket interface"
UNSUPPORTED(int, rsocket, -1);
UNSUPPORTED(int, rbind, -1);
UNSUPPORTED(int, rlisten, -1);
UNSUPPORTED(int, raccept, -1);
UNSUPPORTED(int, rconnect, -1);
UNSUPPORTED(int, rshutdown, -1);
UNSUPPORTED(int, rclose, -1);
UNSUPPORTED(int, rfcntl, -1);
UNSUPPORTED(int, rgetpeername, -1);
UNSUPPORTED(int, rgetsockname, -1);
UNSUPPORTED(int, rgetsockopt, -1);
UNSUPPORTED(int, rsetsockopt, -1);
UNSUPPORTED(int, repoll_create, -1);
UNSUPPORTED(int, repoll_ctl, -1);
UNSUPPORTED(int, repoll_wait, -1);
UNSUPPORTED(ssize_t, rread, -1);
UNSUPPORTED(ssize_t, rreadv, -1);
UNSUPPORTED(ssize_t, rrecv, -1);
UNSUPPORTED(ssize_t, rrecvfrom, -1);
UNSUPPORTED(ssize_t, rrecvmsg, -1);
UNSUPPORTED(ssize_t, rsend, -1);
UNSUPPORTED(ssize_t, rsendmsg, -1);
UNSUPPORTED(ssize_t, rsendto, -1);
UNSUPPORTED(ssize_t, rwrite, -1);
UNSUPPORTED(ssize_t, rwritev, -1);
UNSUPPORTED(ssize_t, riowrite, -1);
UNSUPPORTED(off_t, riomap, -1);
UNSUPPORTED(int, riounmap, -1);
#undef WHAT
