/* rsockets: shutting down, closing, exiting and forking. */
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "process.h"
#include "sockets.h"

static void expect_end_of_file(int fd)
{
	char byte;
	EQ(rrecv(fd, &byte, 1, 0), 0);
	EQ(rrecv(fd, &byte, 1, MSG_DONTWAIT), 0);
}

CASE(socket_shuts_down, "")
{
	struct sockets s = sockets_open();
	char byte = 0;
	send_filled(s.a, 100, 1);
	OK(rshutdown(s.a, SHUT_WR));
	FAILS(rsend(s.a, &byte, 1, 0), EPIPE); /* and no SIGPIPE */
	EQ(await_events(s.b, POLLRDHUP), POLLRDHUP);
	receive_filled(s.b, 100, 1);
	expect_end_of_file(s.b);

	send_filled(s.b, 100, 2);
	OK(rshutdown(s.b, SHUT_RDWR));
	expect_end_of_file(s.b);
	receive_filled(s.a, 100, 2);
	expect_end_of_file(s.a);
	EQ(await_events(s.a, POLLIN), POLLIN | POLLHUP);
	EQ(get_option(s.a, SOL_SOCKET, SO_ERROR), 0);
	sockets_close(s);
}

CASE(socket_sends_to_a_closed_peer, "")
{
	struct sockets s = sockets_open();
	char byte = 0;
	send_filled(s.b, 100, 1);
	OK(rclose(s.b));
	AWAIT(rsend(s.a, &byte, 1, 0) < 0);
	FAILS(rsend(s.a, &byte, 1, 0), EPIPE);
	receive_filled(s.a, 100, 1);
	expect_end_of_file(s.a);
	OK(rclose(s.a));
}

static void receive_in_vain(void *fd)
{
	char byte;
	EQ(rrecv(*(int *)fd, &byte, 1, 0), -1);
}

CASE(socket_closes_under_a_reader, "")
{
	struct sockets s = sockets_open();
	struct task reader;
	task_start(&reader, receive_in_vain, &s.a);
	task_blocked(&reader);
	OK(rclose(s.a));
	task_join(&reader);
	expect_end_of_file(s.b);
	OK(rclose(s.b));
}

CASE(socket_cut_short_is_no_end_of_file, "daemon")
{
	int listener = socket_listen(LOOPBACK, PORT), never = gate_new();
	char byte = 0;
	pid_t child = fork_child();
	if (child == 0) {
		send_filled(socket_connect(LOOPBACK, PORT), 100, 1);
		gate_wait(never);
	}
	int fd = socket_accept(listener);
	EQ(await_events(fd, POLLIN), POLLIN);
	OK(kill(child, SIGKILL));
	EQ(reap(child), -SIGKILL);
	EQ(await_events(fd, 0), POLLERR | POLLHUP);
	receive_filled(fd, 100, 1);
	EQ(get_option(fd, SOL_SOCKET, SO_ERROR), ECONNRESET);
	for (int again = 0; again < 2; again++) {
		FAILS(rrecv(fd, &byte, 1, 0), ECONNRESET);
		FAILS(rsend(fd, &byte, 1, 0), ECONNRESET);
	}
	OK(rclose(fd));
	OK(rclose(listener));
}

/* rsend accepts this much, but a peer with the least SO_RCVBUF cannot hold it all unless it reads. */
enum { UNDELIVERED = 288 << 10 };

/* A send that waits would be woken only when most of its buffer is free. */
static void send_undelivered(int fd)
{
	static char bytes[UNDELIVERED];
	ssize_t n;
	fill(bytes, sizeof(bytes), 1);
	for (size_t sent = 0; sent < sizeof(bytes); sent += n)
		AWAIT((n = rsend(fd, bytes + sent, sizeof(bytes) - sent, MSG_DONTWAIT)) > 0);
}

static int socket_with_little_room(void)
{
	int fd = socket_for(LOOPBACK);
	OK(set_option(fd, SOL_SOCKET, SO_RCVBUF, 1));
	return fd;
}

CASE(socket_exit_loses_nothing, "daemon")
{
	int listener = socket_with_little_room(), leaving = gate_new();
	OK(rlisten(listener, 1));
	int port = socket_port(listener);
	for (int closes = 0; closes < 2; closes++) {
		row(closes ? "after rclose" : "without rclose");
		pid_t child = fork_child();
		if (child == 0) {
			int fd = socket_connect(LOOPBACK, port);
			CHECK(readable(fd, PATIENCE_MS)); /* and it stays unread */
			send_undelivered(fd);
			if (closes)
				OK(rclose(fd));
			gate_open(leaving);
			exit(0);
		}
		int fd = socket_accept(listener);
		send_filled(fd, 100, 2);
		gate_wait(leaving);
		sleep_ms(QUIET_MS);
		EQ(waitpid(child, NULL, WNOHANG), 0);
		receive_filled(fd, UNDELIVERED, 1);
		expect_end_of_file(fd);
		EQ(reap(child), 0);
		OK(rclose(fd));
	}
	OK(rclose(listener));
}

/* Neither end will ever read what the other still has to send. */
CASE(socket_closes_both_ends_when_full, "")
{
	int listener = socket_with_little_room();
	OK(rlisten(listener, 1));
	int before = 0;
	for (int round = 0; round < 2; round++) { /* the first opens descriptors that the core keeps */
		before = count_descriptors();
		struct sockets s = {.a = socket_with_little_room()};
		OK(rconnect(s.a, AT(LOOPBACK, socket_port(listener))));
		s.b = socket_accept(listener);
		send_undelivered(s.a);
		send_undelivered(s.b);
		sockets_close(s);
		AWAIT(count_tcp(TCP_ESTABLISHED) == 0);
	}
	AWAIT(count_descriptors() <= before);
	OK(rclose(listener));
}

CASE(socket_closed_with_close, "")
{
	struct sockets s = sockets_open();
	OK(close(s.a));
	expect_end_of_file(s.b);
	while (fcntl(s.a, F_GETFD) < 0) /* until a new rsocket has the descriptor */
		socket_for(LOOPBACK);
	converse(sockets_open());
}

CASE(socket_stays_with_the_parent, "daemon")
{
	struct sockets s = sockets_open();
	int listener = socket_listen(LOOPBACK, PORT), checked = gate_new(), closed = gate_new();
	char byte = 0;
	pid_t child = fork_child();
	if (child == 0) {
		for (int uses = 0; uses < 2; uses++) {
			FAILS(rsend(s.a, &byte, 1, 0), EINVAL);
			FAILS(rrecv(s.b, &byte, 1, 0), EINVAL);
			FAILS(rshutdown(s.a, SHUT_RDWR), EINVAL);
			FAILS(raccept(listener, NULL, NULL), EINVAL);
			converse(sockets_open());
		}
		OK(rclose(s.a));
		gate_open(checked);
		gate_wait(closed);
		exit(0);
	}
	gate_wait(checked);
	converse(s);
	OK(rclose(listener));
	OK(rclose(socket_listen(LOOPBACK, PORT)));
	OK(rclose(s.b)); /* which the child still has */
	expect_end_of_file(s.a);
	OK(rclose(s.a));
	gate_open(closed);
	EQ(reap(child), 0);
}

/* A child that outlives its parent must not keep the parent's connections alive. */
CASE(socket_dies_with_the_parent, "")
{
	int listener = socket_listen(LOOPBACK, PORT), accepted = gate_new(), done = gate_new();
	char byte;
	pid_t parent = fork_child();
	if (parent == 0) {
		socket_connect(LOOPBACK, PORT);
		gate_wait(accepted);
		if (fork() == 0)
			readable(done, 2 * PATIENCE_MS);
		_exit(0);
	}
	int fd = socket_accept(listener);
	gate_open(accepted);
	EQ(reap(parent), 0);
	EQ(await_events(fd, 0), POLLERR | POLLHUP);
	FAILS(rrecv(fd, &byte, 1, 0), ECONNRESET);
	gate_open(done);
	OK(rclose(fd));
	OK(rclose(listener));
}
