/* rsockets: sending, receiving and polling. */
#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/epoll.h>

#include "process.h"
#include "sockets.h"

CASE(socket_calls_of_each_kind, "")
{
	struct sockets s = sockets_open();
	char got[16] = "", control[32];
	struct iovec out[] = {{"cd", 2}, {NULL, 0}, {"e", 1}}, in[] = {{got, 1}, {NULL, 0}, {got + 1, 3}};
	struct sockaddr_in from;
	socklen_t size = sizeof(from);

	FAILS(rrecv(s.b, got, 1, MSG_DONTWAIT), EAGAIN);
	EQ(rread(s.b, got, 0), 0);
	EQ(rsend(s.a, got, 0, 0), 0);
	EQ(rwrite(s.a, "ab", 2), 2);
	EQ(rwritev(s.a, out, COUNT(out)), 3);
	EQ(rsendmsg(s.a, &(struct msghdr){.msg_iov = out, .msg_iovlen = COUNT(out)}, MSG_NOSIGNAL), 3);
	EQ(rsendto(s.a, "fghijk", 6, MSG_MORE, NULL, 0), 6);

	AWAIT(rrecv(s.b, got, sizeof(got), MSG_PEEK) == 14);
	SAME_TEXT(got, "abcdecdefghijk");
	memset(got, 0, sizeof(got));
	EQ(rreadv(s.b, in, COUNT(in)), 4);
	SAME_TEXT(got, "abcd");

	struct msghdr message = {&from, sizeof(from), in, COUNT(in), control, sizeof(control), -1};
	EQ(rrecvmsg(s.b, &message, 0), 4);
	SAME_TEXT(got, "ecde");
	CHECK(message.msg_controllen == 0 && message.msg_flags == 0 && message.msg_namelen == sizeof(from));
	EQ(ntohs(from.sin_port), socket_port(s.a));

	from.sin_port = 0;
	EQ(rrecvfrom(s.b, got, 4, 0, (struct sockaddr *)&from, &size), 4);
	SAME_TEXT(got, "fghi");
	EQ(ntohs(from.sin_port), socket_port(s.a));
	EQ(rread(s.b, got, sizeof(got)), 2);
	SAME_BYTES(got, "jk", 2);
	sockets_close(s);
}

enum { OVERFULL = 8 << 20 | 1 }; /* more than all the buffers on the way hold */

static void send_large(void *fd)
{
	send_filled(*(int *)fd, OVERFULL, *(int *)fd);
}

CASE(socket_carries_much_both_ways, "daemon")
{
	struct sockets s = sockets_open();
	struct task from_a, from_b;
	task_start(&from_a, send_large, &s.a);
	task_start(&from_b, send_large, &s.b);
	task_blocked(&from_a);
	receive_filled(s.a, OVERFULL, s.b); /* a reader that pauses holds up only its own writer */
	task_join(&from_b);
	CHECK(!from_a.done);
	receive_filled(s.b, OVERFULL, s.a);
	task_join(&from_a);
	sockets_close(s);
}

CASE(socket_polls_among_descriptors, "")
{
	struct sockets s = sockets_open();
	int gate = gate_new();
	struct pollfd fds[] = {{gate, POLLIN, 0}, {s.b, POLLIN, 0}, {-1, POLLIN, 0}, {s.a, POLLIN, 0}};
	fd_set readers, writers;

	EQ(rpoll(fds, COUNT(fds), 1), 0);
	send_filled(s.a, 1, 1);
	EQ(rpoll(fds, COUNT(fds), PATIENCE_MS), 1);
	gate_open(gate);
	EQ(rpoll(fds, COUNT(fds), 0), 2);
	CHECK(fds[0].revents == POLLIN && fds[1].revents == POLLIN && !fds[2].revents && !fds[3].revents);

	FD_ZERO(&readers);
	FD_SET(gate, &readers);
	FD_SET(s.a, &readers);
	FD_SET(s.b, &readers);
	FD_ZERO(&writers);
	FD_SET(s.a, &writers);
	EQ(rselect(FD_SETSIZE, &readers, &writers, NULL, NULL), 3);
	CHECK(FD_ISSET(gate, &readers) && FD_ISSET(s.b, &readers) && FD_ISSET(s.a, &writers));

	/* The system's header and library may lack these. */
	__typeof__(epoll_create1) *create = MADE(dlsym(RTLD_DEFAULT, "repoll_create"));
	__typeof__(epoll_ctl) *control = MADE(dlsym(RTLD_DEFAULT, "repoll_ctl"));
	__typeof__(epoll_wait) *wait = MADE(dlsym(RTLD_DEFAULT, "repoll_wait"));
	struct epoll_event events[2];
	int epoll = create(0);
	OK(control(epoll, EPOLL_CTL_ADD, s.a, &(struct epoll_event){EPOLLIN, {.fd = s.a}}));
	OK(control(epoll, EPOLL_CTL_ADD, s.b, &(struct epoll_event){EPOLLIN, {.fd = s.b}}));
	EQ(wait(epoll, events, COUNT(events), PATIENCE_MS), 1);
	EQ(events[0].data.fd, s.b);
	sockets_close(s);
}

CASE(socket_fills_up, "")
{
	struct sockets s = sockets_open();
	char *bytes = MADE(malloc(OVERFULL));
	size_t sent = 0;
	fill(bytes, OVERFULL, 1);
	while (rpoll(&(struct pollfd){.fd = s.a, .events = POLLOUT}, 1, QUIET_MS) == 1) {
		ssize_t n = rsend(s.a, bytes + sent, OVERFULL - sent, MSG_DONTWAIT);
		CHECK(n > 0);
		sent += n;
	}
	free(bytes);
	receive_filled(s.b, sent, 1);
	EQ(await_events(s.a, POLLOUT), POLLOUT);
	sockets_close(s);
}
