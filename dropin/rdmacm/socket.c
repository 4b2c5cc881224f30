/* rsockets: making, connecting and closing them, and their addresses. */
#include "socket.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../verbs/fdtable.h"

struct rsocket {
	struct warpcm_socket core;
	struct warpcm_claim claim;
	bool inherited; /* it was made before a fork */
};

/* The open rsockets, by descriptor. They and the table are guarded by warpcm_lock. */
static struct fd_table sockets;
/* This process has made an rsocket, and so has a core. */
static atomic_bool has_made_one;

struct warpcm_socket *find_socket(const char *call, int fd)
{
	warpcm_lock();
	struct rsocket *found = fd_table_find(&sockets, fd);
	bool inherited = found && found->inherited;
	warpcm_unlock();
	if (found && !inherited)
		return &found->core;
	if (inherited)
		warpcm_fail(call, EINVAL, "the rsocket %d was made before a fork", fd);
	else
		warpcm_fail(call, EBADF, "the descriptor %d is no rsocket", fd);
	return NULL;
}

bool is_socket(int fd)
{
	warpcm_lock();
	bool found = fd_table_find(&sockets, fd) != NULL;
	warpcm_unlock();
	return found;
}

/* The program's end of each pair stays open, so that it is the child's to close. */
static void after_fork_in_child(void)
{
	has_made_one = false;
	for (int fd = 0; fd < sockets.slots; fd++) {
		struct rsocket *socket = fd_table_find(&sockets, fd);

		if (socket && !socket->inherited) {
			socket->inherited = true;
			close(socket->core.core_fd);
		}
	}
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, after_fork_in_child);
}

/* Frees a socket that is not in the table, and leaves its descriptor open. */
static void destroy(struct rsocket *socket)
{
	if (!socket->inherited) {
		CORE(destroy_socket, &socket->core);
		warpcm_claim_remove(&socket->claim);
	}
	free(socket);
}

/* Tells a forked child which TCP sockets the core now has for fd. */
static void update_claim(int fd, bool listens)
{
	struct warpcm_addresses addresses = {0};

	if (SOCKET_CORE(__func__, socket_addresses, fd, &addresses) != 0)
		return;
	warpcm_lock();
	struct rsocket *socket = fd_table_find(&sockets, fd);
	if (socket) {
		socket->claim.local = warpcm_endpoint_of((struct sockaddr *)&addresses.local);
		socket->claim.peer = warpcm_endpoint_of((struct sockaddr *)&addresses.peer);
		socket->claim.accepts = listens;
	}
	warpcm_unlock();
}

/* Has the core make a socket of a family, or else for a listener's next connection. Returns its descriptor, or -1. */
static int create(const char *call, int family, struct warpcm_socket *listener)
{
	struct rsocket *socket = warpcm_allocate(call, sizeof(*socket));

	if (!socket)
		return -1;
	int error =
		listener ? CORE(accept_socket, listener, &socket->core) : CORE(create_socket, &socket->core, family);
	if (error) {
		free(socket);
		return status(error);
	}
	int fd = socket->core.fd;
	warpcm_claim_add(&socket->claim);
	warpcm_lock();
	struct rsocket *former = fd_table_find(&sockets, fd); /* the program has used close, not rclose */
	bool stored = fd_table_store(&sockets, fd, socket);
	warpcm_unlock();
	if (former)
		destroy(former);
	if (stored)
		return fd;
	destroy(socket);
	close(fd);
	return status(warpcm_fail(call, ENOMEM, "out of memory"));
}

/* Loads the core and makes a process's first socket. The dozen descriptors that the core then opens
 * are kept off the lowest numbers: under librspreload, netcat refuses a socket above 16. */
static int create_first(int family)
{
	enum { LOWEST = 16, AMPLE_LIMIT = 256 };
	struct rlimit limit;
	bool ample = getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur >= AMPLE_LIMIT;
	int held[LOWEST + 1];
	int count = 0;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	for (int fd = 0; ample && fd < LOWEST && count <= LOWEST && (fd = eventfd(0, EFD_CLOEXEC)) >= 0;)
		held[count++] = fd;
	int fd = warpcm_load("rsocket") == 0 ? create("rsocket", family, NULL) : -1;
	int error = errno;
	while (count > 0)
		close(held[--count]);
	pthread_setcancelstate(cancel_state, NULL);
	errno = error;
	return fd;
}

EXPORT int rsocket(int domain, int type, int protocol)
{
	if (domain != AF_INET && domain != AF_INET6)
		return status(FAIL(EOPNOTSUPP, "the address family %d is not supported", domain));
	if ((type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != SOCK_STREAM || (protocol && protocol != IPPROTO_TCP))
		return status(FAIL(EOPNOTSUPP, "only the type SOCK_STREAM is supported, with the protocol TCP"));
	int fd = has_made_one ? create(__func__, domain, NULL) : create_first(domain);
	if (fd >= 0)
		has_made_one = true;
	if (fd >= 0 && type & SOCK_NONBLOCK)
		fcntl(fd, F_SETFL, O_NONBLOCK);
	return fd;
}

EXPORT int rclose(int socket)
{
	warpcm_lock();
	struct rsocket *found = fd_table_find(&sockets, socket);
	if (found)
		fd_table_store(&sockets, socket, NULL);
	warpcm_unlock();
	if (!found)
		return status(FAIL(EBADF, "the descriptor %d is no rsocket", socket));
	destroy(found);
	return close(socket);
}

EXPORT int rshutdown(int socket, int how)
{
	return SOCKET_CORE(__func__, shutdown_socket, socket, how) != 0 ? -1 : shutdown(socket, how);
}

/* Checks that the core can read an address. Returns 0 or an errno. */
static int check_length(const char *call, const struct sockaddr *addr, socklen_t addrlen)
{
	if (!addr)
		return warpcm_fail(call, EFAULT, "the address is NULL");
	if (addrlen < sizeof(struct sockaddr_in) ||
	    (addr->sa_family == AF_INET6 && addrlen < sizeof(struct sockaddr_in6)))
		return warpcm_fail(call, EINVAL, "an address of %u bytes is too short", addrlen);
	return 0;
}

EXPORT int rbind(int socket, const struct sockaddr *addr, socklen_t addrlen)
{
	if (check_length(__func__, addr, addrlen) != 0 || check_source(__func__, addr) != 0 ||
	    SOCKET_CORE(__func__, bind_socket, socket, (struct sockaddr *)addr) != 0)
		return -1;
	update_claim(socket, false);
	return 0;
}

EXPORT int rlisten(int socket, int backlog)
{
	if (SOCKET_CORE(__func__, listen_socket, socket, backlog) != 0)
		return -1;
	update_claim(socket, true);
	return 0;
}

EXPORT int raccept(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	struct warpcm_socket_status now = {0};
	char announcement;

	if (SOCKET_CORE(__func__, query_socket, socket, &now) != 0)
		return -1;
	if (now.state != WARPCM_SOCKET_LISTENING)
		return status(FAIL(EINVAL, "the socket does not listen"));
	if (addr && !addrlen)
		return status(FAIL(EFAULT, "addrlen is NULL"));

	ssize_t n = read(socket, &announcement, 1);
	if (n < 0 || SOCKET_CORE(__func__, query_socket, socket, &now) != 0)
		return -1;
	if (n == 0)
		return status(FAIL(now.receive_error ? now.receive_error : EINVAL, "the socket has stopped listening"));

	struct warpcm_socket *listener = find_socket(__func__, socket);
	int fd = listener ? create(__func__, AF_UNSPEC, listener) : -1;
	if (fd >= 0) {
		update_claim(fd, false);
		inherit_options(socket, fd);
		report_peer(__func__, fd, addr, addrlen);
	}
	return fd;
}

/* done is as for the core's connect_socket. Returns 0 or an errno. */
static int start_connect(int fd, const struct sockaddr *addr, int done)
{
	int error = SOCKET_CORE("rconnect", connect_socket, fd, (struct sockaddr *)addr, done);

	if (!error)
		update_claim(fd, false);
	return error;
}

static void close_descriptor(void *fd)
{
	close(*(int *)fd);
}

/* Waits in a read, which SA_RESTART restarts, where it would not restart a poll. Returns 0 or an errno. */
static int connect_and_wait(int fd, const struct sockaddr *addr)
{
	struct warpcm_socket_status now = {0};
	int done = eventfd(0, EFD_CLOEXEC);
	eventfd_t count;
	int error;

	if (done < 0)
		return warpcm_fail("rconnect", errno, "cannot open a descriptor: %m");
	pthread_cleanup_push(close_descriptor, &done);
	error = start_connect(fd, addr, done);
	if (!error && eventfd_read(done, &count) != 0)
		error = errno;
	pthread_cleanup_pop(true);
	if (!error)
		error = SOCKET_CORE("rconnect", query_socket, fd, &now);
	if (error || now.state == WARPCM_SOCKET_CONNECTED)
		return error;
	return now.receive_error ? now.receive_error : ECONNABORTED; /* by exit, in another thread */
}

EXPORT int rconnect(int socket, const struct sockaddr *addr, socklen_t addrlen)
{
	if (!find_socket(__func__, socket) || check_length(__func__, addr, addrlen) != 0)
		return -1;
	if (!(fcntl(socket, F_GETFL) & O_NONBLOCK))
		return status(connect_and_wait(socket, addr));
	int error = start_connect(socket, addr, -1);
	return status(error ? error : EINPROGRESS);
}

/* As the kernel does, this cuts an address that does not fit, and reports its whole length. */
static int report_address(const char *call, const struct sockaddr_storage *from, struct sockaddr *addr,
			  socklen_t *addrlen)
{
	socklen_t size = from->ss_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);

	if (!addrlen || (!addr && *addrlen > 0))
		return warpcm_fail(call, EFAULT, "addr or addrlen is NULL");
	if (addr)
		memcpy(addr, from, *addrlen < size ? *addrlen : size);
	*addrlen = size;
	return 0;
}

int report_peer(const char *call, int fd, struct sockaddr *addr, socklen_t *addrlen)
{
	struct warpcm_addresses addresses = {0};

	if (!addr)
		return 0;
	int error = SOCKET_CORE(call, socket_addresses, fd, &addresses);
	return error ? error : report_address(call, &addresses.peer, addr, addrlen);
}

EXPORT int rgetpeername(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	struct warpcm_socket_status now = {0};

	if (SOCKET_CORE(__func__, query_socket, socket, &now) != 0)
		return -1;
	if (now.state != WARPCM_SOCKET_CONNECTED)
		return status(FAIL(ENOTCONN, "the socket is not connected"));
	return status(report_peer(__func__, socket, addr, addrlen));
}

EXPORT int rgetsockname(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	struct warpcm_addresses addresses = {0};
	int error = SOCKET_CORE(__func__, socket_addresses, socket, &addresses);

	return status(error ? error : report_address(__func__, &addresses.local, addr, addrlen));
}
