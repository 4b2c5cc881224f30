/* Connected rsockets, for the cases. */
#ifndef SOCKETS_H
#define SOCKETS_H

#include <rdma/rsocket.h>

#include "pair.h"

/* The arguments of rbind and rconnect for an address. */
#define AT(ip, port) address(ip, port), length_of(ip)
socklen_t length_of(const char *ip);

/* Returns a new rsocket of the address's family. */
int socket_for(const char *ip);
int socket_listen(const char *ip, int port);
int socket_connect(const char *ip, int port);
int socket_accept(int listener);
int socket_port(int fd);

/* Both ends of a connection within this process: a dialled, and b accepted. */
struct sockets {
	int a, b;
};
struct sockets sockets_open(void);
void sockets_close(struct sockets s);

int get_option(int fd, int level, int name);
int set_option(int fd, int level, int name, int value);
/* Waits until rpoll reports anything, and returns that. */
int await_events(int fd, short events);

/* Sends so many bytes from fill, and receives and checks them. */
void send_filled(int fd, size_t size, unsigned seed);
void receive_filled(int fd, size_t size, unsigned seed);
/* Passes some bytes each way. */
void converse(struct sockets s);

#endif
