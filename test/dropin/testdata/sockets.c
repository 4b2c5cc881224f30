#include "sockets.h"

#include <netinet/in.h>

socklen_t length_of(const char *ip)
{
	return strchr(ip, ':') ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
}

int socket_for(const char *ip)
{
	int fd = rsocket(strchr(ip, ':') ? AF_INET6 : AF_INET, SOCK_STREAM, 0);
	CHECK(fd >= 0);
	return fd;
}

int socket_listen(const char *ip, int port)
{
	int fd = socket_for(ip);
	OK(rbind(fd, AT(ip, port)));
	OK(rlisten(fd, 1));
	return fd;
}

int socket_connect(const char *ip, int port)
{
	int fd = socket_for(ip);
	OK(rconnect(fd, AT(ip, port)));
	return fd;
}

int socket_accept(int listener)
{
	EQ(await_events(listener, POLLIN), POLLIN);
	int fd = raccept(listener, NULL, NULL);
	CHECK(fd >= 0);
	return fd;
}

int socket_port(int fd)
{
	struct sockaddr_in name = {0}; /* both families have the port in the same place */
	socklen_t size = sizeof(name);
	OK(rgetsockname(fd, (struct sockaddr *)&name, &size));
	return ntohs(name.sin_port);
}

struct sockets sockets_open(void)
{
	int listener = socket_listen(LOOPBACK, 0);
	struct sockets s = {.a = socket_connect(LOOPBACK, socket_port(listener))};
	s.b = socket_accept(listener);
	OK(rclose(listener));
	return s;
}

void sockets_close(struct sockets s)
{
	OK(rclose(s.a));
	OK(rclose(s.b));
}

int get_option(int fd, int level, int name)
{
	int value = -1;
	socklen_t size = sizeof(value);
	OK(rgetsockopt(fd, level, name, &value, &size));
	EQ(size, sizeof(value));
	return value;
}

int set_option(int fd, int level, int name, int value)
{
	return rsetsockopt(fd, level, name, &value, sizeof(value));
}

int await_events(int fd, short events)
{
	struct pollfd watch = {.fd = fd, .events = events};
	EQ(rpoll(&watch, 1, PATIENCE_MS), 1);
	return watch.revents;
}

void send_filled(int fd, size_t size, unsigned seed)
{
	void *bytes = MADE(malloc(size));
	fill(bytes, size, seed);
	EQ(rsend(fd, bytes, size, 0), size);
	free(bytes);
}

void receive_filled(int fd, size_t size, unsigned seed)
{
	void *bytes = MADE(malloc(size));
	EQ(rrecv(fd, bytes, size, MSG_WAITALL), size);
	FILLED(bytes, size, seed);
	free(bytes);
}

void converse(struct sockets s)
{
	send_filled(s.b, 1000, 1);
	receive_filled(s.a, 1000, 1);
	send_filled(s.a, 7, 2);
	receive_filled(s.b, 7, 2);
}
