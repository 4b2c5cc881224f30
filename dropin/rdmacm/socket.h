/* What the files of the rsocket calls share. core/socket.go describes the design. */
#ifndef WARPCM_SOCKET_H
#define WARPCM_SOCKET_H

#include <rdma/rsocket.h>

#include "cm.h"

/* Returns the core's name for the rsocket fd, or fails the call and returns NULL. Another thread may
 * close the socket at any time, so the result is only for passing to the core. */
struct warpcm_socket *find_socket(const char *call, int fd);
/* Reports whether fd is an rsocket, of this process or inherited. */
bool is_socket(int fd);

/* Makes one call of the core for the rsocket fd, and gives 0 or an errno. */
#define SOCKET_CORE(call, name, fd, ...)                               \
	__extension__({                                                \
		struct warpcm_socket *socket_ = find_socket(call, fd); \
		socket_ ? CORE(name, socket_, __VA_ARGS__) : errno;    \
	})

/* Gives the caller the peer's address as getpeername does, unless addr is NULL. Returns 0 or an errno. */
int report_peer(const char *call, int fd, struct sockaddr *addr, socklen_t *addrlen);
/* Gives an accepted socket those of its listener's options that the kernel keeps. */
void inherit_options(int listener, int fd);

#endif
