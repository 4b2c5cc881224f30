/* rsockets: binding, listening, connecting, names and options. */
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/resource.h>

#include "process.h"
#include "sockets.h"

typedef int name_call(int fd, struct sockaddr *addr, socklen_t *size);

static void check_name(name_call *call, int fd, const char *ip, int port)
{
	struct sockaddr_storage name;
	socklen_t size = sizeof(name);
	OK(call(fd, (struct sockaddr *)&name, &size));
	EQ(size, length_of(ip));
	SAME_BYTES(&name, address(ip, port), size);
}

CASE(socket_names, "link daemon iwarp")
{
	static const struct {
		const char *bound, *dialled, *at_client, *at_server;
	} rows[] = {
		{NEAR_V4, NEAR_V4, NEAR_V4, NEAR_V4},
		{"0.0.0.0", "0.0.0.0", LOOPBACK, LOOPBACK},
		{"::", NEAR_V6, NEAR_V6, NEAR_V6},
		{"::", "::", "::1", "::1"},
		{"::", LOOPBACK, LOOPBACK, "::ffff:" LOOPBACK},
		{"0.0.0.0", "::ffff:" LOOPBACK, "::ffff:" LOOPBACK, LOOPBACK},
	};
	for (size_t i = 0; i < COUNT(rows); i++) {
		row("%s to %s", rows[i].dialled, rows[i].bound);
		int listener = socket_listen(rows[i].bound, PORT);
		struct sockets s = {.a = socket_connect(rows[i].dialled, PORT)};
		struct sockaddr_storage caller;
		socklen_t size = sizeof(caller);
		s.b = raccept(listener, (struct sockaddr *)&caller, &size);
		EQ(size, length_of(rows[i].at_server));
		SAME_BYTES(&caller, address(rows[i].at_server, socket_port(s.a)), size);
		check_name(rgetsockname, listener, rows[i].bound, PORT);
		check_name(rgetsockname, s.a, rows[i].at_client, socket_port(s.a));
		check_name(rgetpeername, s.a, rows[i].at_client, PORT);
		check_name(rgetsockname, s.b, rows[i].at_server, PORT);
		check_name(rgetpeername, s.b, rows[i].at_server, socket_port(s.a));
		OK(rclose(listener));
		converse(s);
		sockets_close(s);
	}
}

CASE(socket_binds, "daemon")
{
	int listener = socket_for(LOOPBACK), client = socket_for(LOOPBACK), other = socket_for("::");
	socklen_t size = 0;
	check_name(rgetsockname, listener, "0.0.0.0", 0);
	OK(rgetsockname(other, NULL, &size)); /* this is how librspreload asks for the family */
	EQ(size, sizeof(struct sockaddr_in6));
	OK(rlisten(listener, 0)); /* binds it */
	OK(rlisten(listener, 5));

	FAILS(rbind(client, AT(LOOPBACK, socket_port(listener))), EADDRINUSE);
	FAILS(rbind(client, AT(FAR_V4, 0)), EADDRNOTAVAIL);
	FAILS(rbind(client, AT("::1", 0)), EAFNOSUPPORT);
	FAILS(rbind(client, address(LOOPBACK, 0), 4), EINVAL);
	FAILS(rbind(other, address("::1", 0), sizeof(struct sockaddr_in)), EINVAL);
	FAILS(rbind(client, NULL, 16), EFAULT);
	OK(rbind(client, AT("127.0.0.2", PORT)));
	FAILS(rbind(client, AT("127.0.0.2", PORT + 1)), EINVAL);
	OK(rconnect(client, AT(LOOPBACK, socket_port(listener))));
	struct sockets s = {client, socket_accept(listener)};
	check_name(rgetpeername, s.b, "127.0.0.2", PORT);

	OK(set_option(other, IPPROTO_IPV6, IPV6_V6ONLY, 1));
	OK(rbind(other, AT("::", PORT + 1)));
	OK(rlisten(other, 1));
	OK(rclose(socket_listen("0.0.0.0", PORT + 1)));
	OK(rclose(other));
	OK(rclose(listener));
	sockets_close(s);
}

CASE(socket_refuses_misuse, "")
{
	struct sockets s = sockets_open();
	int fresh = socket_for(LOOPBACK), listener = socket_listen(LOOPBACK, PORT), plain = gate_new();
	struct sockaddr name;
	socklen_t size = sizeof(name);
	char byte = 0;

	FAILS(rrecv(fresh, &byte, 1, 0), ENOTCONN);
	FAILS(rsend(fresh, &byte, 1, 0), ENOTCONN);
	FAILS(rsend(listener, &byte, 1, 0), ENOTCONN);
	FAILS(rshutdown(fresh, SHUT_WR), ENOTCONN);
	FAILS(rgetpeername(fresh, &name, &size), ENOTCONN);
	FAILS(raccept(fresh, NULL, NULL), EINVAL);
	FAILS(rconnect(s.a, AT(LOOPBACK, PORT)), EISCONN);
	FAILS(rconnect(listener, AT(LOOPBACK, PORT)), EISCONN);
	FAILS(rlisten(s.a, 1), EINVAL);
	FAILS(rshutdown(s.a, 3), EINVAL);
	FAILS(rsend(s.a, &byte, 1, MSG_OOB), EOPNOTSUPP);
	FAILS(rsend(s.a, NULL, 1, 0), EFAULT);
	FAILS(rsendto(s.a, &byte, 1, 0, AT(LOOPBACK, PORT)), EISCONN);
	FAILS(rsendmsg(s.a, &(struct msghdr){.msg_control = &name, .msg_controllen = size}, 0), EOPNOTSUPP);
	FAILS(rreadv(s.a, &(struct iovec){&byte, 1}, -1), EMSGSIZE);
	FAILS(rfcntl(s.a, F_DUPFD, 0), EOPNOTSUPP);

	OK(rclose(fresh));
	for (int *fd = (int[]){plain, fresh, -1, 1 << 30, 0}; *fd; fd++) {
		row("descriptor %d", *fd);
		FAILS(rread(*fd, &byte, 1), EBADF);
		FAILS(rwrite(*fd, &byte, 1), EBADF);
		FAILS(rconnect(*fd, AT(LOOPBACK, PORT)), EBADF);
		FAILS(rfcntl(*fd, F_GETFL), EBADF);
		FAILS(rclose(*fd), EBADF);
	}
	converse(s);
	sockets_close(s);
	OK(rclose(listener));
}

CASE(socket_options, "")
{
	static const struct {
		int level, name, value, reads;
	} rows[] = {
		{SOL_SOCKET, SO_REUSEADDR, 1, 1},       {SOL_SOCKET, SO_KEEPALIVE, 1, 1},
		{SOL_SOCKET, SO_RCVBUF, 50000, 100000}, {SOL_SOCKET, SO_SNDBUF, 1, 4096},
		{IPPROTO_TCP, TCP_NODELAY, 1, 1},       {IPPROTO_TCP, TCP_KEEPIDLE, 30, 30},
		{SOL_RDMA, RDMA_SQSIZE, 100, 100},      {SOL_RDMA, RDMA_RQSIZE, 99, 99},
		{SOL_RDMA, RDMA_INLINE, 0, 0},
	};
	int listener = socket_for(LOOPBACK);
	struct timeval timeout = {.tv_usec = 20000};
	char byte;
	for (size_t i = 0; i < COUNT(rows); i++)
		OK(set_option(listener, rows[i].level, rows[i].name, rows[i].value));
	OK(rsetsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)));
	OK(rsetsockopt(listener, SOL_SOCKET, SO_LINGER, &(struct linger){1, 5}, sizeof(struct linger)));
	FAILS(set_option(listener, SOL_SOCKET, SO_BROADCAST, 1), EOPNOTSUPP);
	FAILS(set_option(listener, SOL_RDMA, RDMA_ROUTE, 1), EOPNOTSUPP);
	FAILS(rsetsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &byte, 1), EINVAL);
	OK(rlisten(listener, 1));
	FAILS(raccept(listener, NULL, NULL), EAGAIN);

	struct sockets s = {.a = socket_connect(LOOPBACK, socket_port(listener))};
	s.b = socket_accept(listener);
	for (size_t i = 0; i < COUNT(rows); i++) {
		row("option %d at level %d", rows[i].name, rows[i].level);
		EQ(get_option(s.b, rows[i].level, rows[i].name), rows[i].reads);
	}
	EQ(get_option(s.a, IPPROTO_TCP, TCP_NODELAY), 0);
	EQ(get_option(s.a, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
	EQ(get_option(s.a, SOL_SOCKET, SO_ERROR), 0);
	FAILS(set_option(s.a, SOL_RDMA, RDMA_INLINE, 0), EINVAL);
	FAILS(rrecv(s.b, &byte, 1, 0), EAGAIN);
	sockets_close(s);
	OK(rclose(listener));
}

CASE(socket_connects_without_blocking, "daemon")
{
	int listener = socket_listen(LOOPBACK, PORT);
	struct sockets s = {.a = rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_TCP)};
	OK(rfcntl(listener, F_SETFL, O_NONBLOCK));
	FAILS(raccept(listener, NULL, NULL), EAGAIN);
	FAILS(rconnect(s.a, AT(LOOPBACK, PORT)), EINPROGRESS);
	EQ(await_events(s.a, POLLIN | POLLOUT), POLLOUT);
	EQ(get_option(s.a, SOL_SOCKET, SO_ERROR), 0);
	s.b = socket_accept(listener);
	EQ(rfcntl(s.b, F_GETFL) & O_NONBLOCK, 0);
	EQ(rfcntl(s.a, F_GETFL) & O_NONBLOCK, O_NONBLOCK);
	OK(rfcntl(s.a, F_SETFL, 0));
	converse(s);
	sockets_close(s);
	OK(rclose(listener));
}

CASE(socket_cannot_connect, "daemon")
{
	static const struct {
		const char *ip;
		int error;
	} rows[] = {{LOOPBACK, ECONNREFUSED}, {FAR_V4, ENETUNREACH}};
	char byte = 0;
	for (size_t i = 0; i < COUNT(rows); i++) {
		row("%s", rows[i].ip);
		int blocking = socket_for(LOOPBACK), other = socket_for(LOOPBACK);
		FAILS(rconnect(blocking, AT(rows[i].ip, PORT)), rows[i].error);
		FAILS(rconnect(blocking, AT(rows[i].ip, PORT)), rows[i].error);
		OK(rfcntl(other, F_SETFL, O_NONBLOCK));
		FAILS(rconnect(other, AT(rows[i].ip, PORT)), EINPROGRESS);
		EQ(await_events(other, POLLOUT), POLLOUT | POLLERR | POLLHUP);
		EQ(get_option(other, SOL_SOCKET, SO_ERROR), rows[i].error);
		EQ(get_option(other, SOL_SOCKET, SO_ERROR), 0);
		FAILS(rrecv(other, &byte, 1, 0), rows[i].error);
		FAILS(rsend(other, &byte, 1, 0), rows[i].error);
		OK(rclose(blocking));
		OK(rclose(other));
	}
}

/* An rdma_cm listener answers when the case tells it to. */
struct slow_call {
	struct rdma_cm_id *listener, *request;
	int fd, error;
};

static void call_slowly(void *arg)
{
	struct slow_call *call = arg;
	call->error = rconnect(call->fd, AT(LOOPBACK, PORT)) == 0 ? 0 : errno;
}

static void start_slow_call(struct task *task, struct slow_call *call)
{
	call->fd = socket_for(LOOPBACK);
	task_start(task, call_slowly, call);
	call->request = next_request(call->listener);
	task_blocked(task);
}

static void reject_slow_call(struct slow_call *call)
{
	OK(rdma_reject(call->request, NULL, 0));
	close_id(call->request);
	EQ(await_events(call->fd, POLLOUT), POLLOUT | POLLERR | POLLHUP);
	EQ(get_option(call->fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
}

static atomic_int handled;

static void count(int number)
{
	(void)number;
	handled++;
}

CASE(socket_waits_to_connect, "")
{
	struct slow_call call = {.listener = listen_on(LOOPBACK, PORT)};
	struct task task;
	char byte = 0;

	row("a handler with SA_RESTART");
	OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count, .sa_flags = SA_RESTART}, NULL));
	start_slow_call(&task, &call);
	OK(pthread_kill(task.thread, SIGUSR1));
	AWAIT(handled == 1);
	task_blocked(&task);
	reject_slow_call(&call);
	task_join(&task);
	EQ(call.error, ECONNREFUSED);
	OK(rclose(call.fd));

	row("a handler without it");
	OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count}, NULL));
	start_slow_call(&task, &call);
	OK(pthread_kill(task.thread, SIGUSR1));
	task_join(&task);
	EQ(call.error, EINTR);
	FAILS(rconnect(call.fd, AT(LOOPBACK, PORT)), EALREADY);
	EQ(rpoll(&(struct pollfd){.fd = call.fd, .events = POLLIN | POLLOUT}, 1, QUIET_MS), 0);
	FAILS(rsend(call.fd, &byte, 1, MSG_DONTWAIT), EAGAIN);
	FAILS(rrecv(call.fd, &byte, 1, MSG_DONTWAIT), EAGAIN);
	reject_slow_call(&call);
	OK(rclose(call.fd));

	row("cancellation");
	start_slow_call(&task, &call);
	OK(pthread_cancel(task.thread));
	CHECK(task_join(&task) == PTHREAD_CANCELED);
	reject_slow_call(&call);
	OK(rclose(call.fd));
	close_id(call.listener);
}

static void accept_in_vain(void *listener)
{
	FAILS(raccept(*(int *)listener, NULL, NULL), EINVAL);
}

CASE(socket_listener_ends, "daemon")
{
	int listener = socket_listen(LOOPBACK, PORT), callers[3];
	struct task task;
	char byte;
	for (size_t i = 0; i < COUNT(callers); i++) /* more than the backlog */
		callers[i] = socket_connect(LOOPBACK, PORT);
	EQ(await_events(listener, POLLIN | POLLOUT), POLLIN);
	OK(rclose(listener));
	listener = socket_listen(LOOPBACK, PORT);
	for (size_t i = 0; i < COUNT(callers); i++) {
		FAILS(rrecv(callers[i], &byte, 1, 0), ECONNRESET);
		OK(rclose(callers[i]));
	}

	task_start(&task, accept_in_vain, &listener);
	task_blocked(&task);
	OK(rshutdown(listener, SHUT_RDWR));
	task_join(&task);
	OK(rclose(listener));
}

CASE(socket_accept_waits_for_a_descriptor, "no-asan")
{
	int listener = socket_listen(LOOPBACK, PORT);
	struct sockets s = {.a = socket_connect(LOOPBACK, PORT)};
	struct rlimit usual;
	EQ(await_events(listener, POLLIN), POLLIN);
	OK(getrlimit(RLIMIT_NOFILE, &usual));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}));
	FAILS(raccept(listener, NULL, NULL), EMFILE);
	FAILS(rsocket(AF_INET, SOCK_STREAM, 0), EMFILE);
	OK(setrlimit(RLIMIT_NOFILE, &usual));
	s.b = socket_accept(listener);
	converse(s);
	sockets_close(s);
	OK(rclose(listener));
}

CASE(socket_on_one_device, "link WARPCM_DEV=eth0")
{
	int listener = socket_listen("::", PORT), fd = socket_for("::1"), plain = socket(AF_INET, SOCK_STREAM, 0);
	FAILS(rbind(fd, AT("::1", 0)), ENODEV);
	FAILS(connect(plain, AT(LOOPBACK, PORT)), ECONNREFUSED);
	FAILS(rconnect(fd, AT("::1", PORT)), ENETUNREACH);
	struct sockets s = {.a = socket_connect(NEAR_V4, PORT)};
	s.b = socket_accept(listener);
	converse(s);
	sockets_close(s);
	OK(rclose(fd));
	OK(rclose(listener));
}

CASE(socket_shares_a_source_port, "one-port daemon")
{
	for (int port = PORT; port < PORT + 3; port++) {
		int listener = socket_listen(LOOPBACK, port);
		struct sockets s = {.a = socket_connect(LOOPBACK, port)};
		s.b = socket_accept(listener);
		EQ(socket_port(s.a), 50000);
		converse(s);
		OK(rclose(listener));
	}
}

/* Under librspreload, netcat refuses a socket whose descriptor is above 16. */
CASE(socket_leaves_low_descriptors_free, "daemon")
{
	int lowest = gate_new();
	OK(close(lowest));
	int listener = socket_listen(LOOPBACK, PORT);
	CHECK(gate_new() <= lowest + 6);
	OK(rclose(listener));
}
