/* rsockets: sending, receiving and polling.
 *
 * These are the kernel's calls on the program's end of the pair. But the core can only shut the pair
 * down, and not say why. So after an end of file, an EPIPE or a POLLHUP, they ask it for the reason. */
#include <limits.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "socket.h"

/* A program that spins would keep the core's threads from fetching what it waits for. */
static void yield_to_core(void)
{
	sched_yield();
}

/* Checks that fd can carry data, now or once it has connected. Returns 0 or an errno. */
static int check_transfer(const char *call, int fd, int flags)
{
	struct warpcm_socket_status now = {0};
	int error = SOCKET_CORE(call, query_socket, fd, &now);

	if (error)
		return error;
	if (now.state == WARPCM_SOCKET_NEW || now.state == WARPCM_SOCKET_LISTENING)
		return warpcm_fail(call, ENOTCONN, "the socket is not connected");
	if (flags & (MSG_OOB | MSG_ERRQUEUE))
		return warpcm_fail(call, EOPNOTSUPP, "MSG_OOB and MSG_ERRQUEUE are not supported");
	return 0;
}

static bool is_empty(const struct iovec *iov, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!iov || iov[i].iov_len > 0)
			return false;
	return true;
}

static ssize_t receive(const char *call, int fd, const struct iovec *iov, size_t count, int flags)
{
	struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = count};
	struct warpcm_socket_status now = {0};

	if (check_transfer(call, fd, flags) != 0)
		return -1;
	if (count <= IOV_MAX && is_empty(iov, count))
		return 0;
	ssize_t n = recvmsg(fd, &message, flags & (MSG_DONTWAIT | MSG_PEEK | MSG_WAITALL));
	if (n < 0 && errno == EAGAIN)
		yield_to_core();
	if (n != 0)
		return n;
	int error = SOCKET_CORE(call, query_socket, fd, &now);
	return status(error ? error : now.receive_error);
}

static ssize_t transmit(const char *call, int fd, const struct iovec *iov, size_t count, int flags)
{
	struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = count};
	struct warpcm_socket_status now = {0};

	if (check_transfer(call, fd, flags) != 0)
		return -1;
	ssize_t n = sendmsg(fd, &message, (flags & MSG_DONTWAIT) | MSG_NOSIGNAL);
	if (n < 0 && errno == EAGAIN)
		yield_to_core();
	if (n >= 0 || errno != EPIPE)
		return n;
	int error = SOCKET_CORE(call, query_socket, fd, &now);
	return status(error ? error : now.send_error ? now.send_error : EPIPE);
}

EXPORT ssize_t rread(int socket, void *buf, size_t count)
{
	return receive(__func__, socket, &(struct iovec){buf, count}, 1, 0);
}

EXPORT ssize_t rreadv(int socket, const struct iovec *iov, int iovcnt)
{
	return receive(__func__, socket, iov, iovcnt, 0);
}

EXPORT ssize_t rrecv(int socket, void *buf, size_t len, int flags)
{
	return receive(__func__, socket, &(struct iovec){buf, len}, 1, flags);
}

EXPORT ssize_t rrecvfrom(int socket, void *buf, size_t len, int flags, struct sockaddr *src_addr, socklen_t *addrlen)
{
	ssize_t n = receive(__func__, socket, &(struct iovec){buf, len}, 1, flags);

	if (n >= 0)
		report_peer(__func__, socket, src_addr, addrlen);
	return n;
}

EXPORT ssize_t rrecvmsg(int socket, struct msghdr *msg, int flags)
{
	if (!msg)
		return status(FAIL(EFAULT, "msg is NULL"));
	ssize_t n = receive(__func__, socket, msg->msg_iov, msg->msg_iovlen, flags);
	if (n >= 0) {
		msg->msg_controllen = msg->msg_flags = 0;
		report_peer(__func__, socket, msg->msg_name, &msg->msg_namelen);
	}
	return n;
}

EXPORT ssize_t rwrite(int socket, const void *buf, size_t count)
{
	return transmit(__func__, socket, &(struct iovec){(void *)buf, count}, 1, 0);
}

EXPORT ssize_t rwritev(int socket, const struct iovec *iov, int iovcnt)
{
	return transmit(__func__, socket, iov, iovcnt, 0);
}

EXPORT ssize_t rsend(int socket, const void *buf, size_t len, int flags)
{
	return transmit(__func__, socket, &(struct iovec){(void *)buf, len}, 1, flags);
}

EXPORT ssize_t rsendto(int socket, const void *buf, size_t len, int flags, const struct sockaddr *dest_addr,
		       socklen_t addrlen)
{
	if (dest_addr || addrlen)
		return status(FAIL(EISCONN, "a stream socket takes no destination"));
	return transmit(__func__, socket, &(struct iovec){(void *)buf, len}, 1, flags);
}

EXPORT ssize_t rsendmsg(int socket, const struct msghdr *msg, int flags)
{
	if (!msg)
		return status(FAIL(EFAULT, "msg is NULL"));
	if (msg->msg_control && msg->msg_controllen)
		return status(FAIL(EOPNOTSUPP, "ancillary data is not supported"));
	return transmit(__func__, socket, msg->msg_iov, msg->msg_iovlen, flags);
}

static bool has_failed(int fd)
{
	struct warpcm_socket_status now = {0};

	return is_socket(fd) && (SOCKET_CORE("rpoll", query_socket, fd, &now) != 0 || now.send_error);
}

EXPORT int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	int ready = poll(fds, nfds, timeout);

	if (ready == 0 && timeout == 0)
		yield_to_core();
	for (nfds_t i = 0; ready > 0 && i < nfds; i++)
		if (fds[i].revents & POLLHUP && has_failed(fds[i].fd))
			fds[i].revents = (short)(fds[i].revents | POLLERR | (fds[i].events & POLLOUT));
	return ready;
}

EXPORT int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds, struct timeval *timeout)
{
	int ready = select(nfds, readfds, writefds, exceptfds, timeout);

	if (ready == 0)
		yield_to_core();
	return ready;
}

/* Old headers lack these three. The librspreload of new ones turns epoll_create1, epoll_ctl and
 * epoll_wait into them, so they must not call those. */

EXPORT int repoll_create(int flags)
{
	return (int)syscall(SYS_epoll_create1, flags);
}

EXPORT int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event)
{
	return (int)syscall(SYS_epoll_ctl, epfd, op, fd, event);
}

EXPORT int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
	return epoll_pwait(epfd, events, maxevents, timeout, NULL);
}
