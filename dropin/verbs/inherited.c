/* Closes the sockets that a forked child has inherited from its parent's core.
 *
 * The child cannot use them. If it kept them, a port would stay taken after the parent had freed
 * it, and neither peers nor the daemon would notice the parent's death. That core has no thread
 * here to ask, so its sockets are known by their addresses. */
#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "verbs.h"

static LIST_HEAD(, warpcm_claim) claims; /* guarded by warpcm_lock */

EXPORT void warpcm_claim_add(struct warpcm_claim *claim)
{
	warpcm_lock();
	LIST_INSERT_HEAD(&claims, claim, in_all);
	warpcm_unlock();
}

EXPORT void warpcm_claim_remove(struct warpcm_claim *claim)
{
	warpcm_lock();
	LIST_REMOVE(claim, in_all);
	warpcm_unlock();
}

void remove_claims_of(const struct ibv_context *context)
{
	warpcm_lock();
	for (struct warpcm_claim *claim = LIST_FIRST(&claims); claim; claim = LIST_NEXT(claim, in_all))
		if (claim->context == context)
			LIST_REMOVE(claim, in_all);
	warpcm_unlock();
}

EXPORT struct warpcm_endpoint warpcm_endpoint_of(const struct sockaddr *address)
{
	const struct sockaddr_in *in = (const struct sockaddr_in *)address;
	const struct sockaddr_in6 *in6 = (const struct sockaddr_in6 *)address;
	struct warpcm_endpoint endpoint = {0};
	uint8_t *raw = endpoint.address.raw;

	if (address->sa_family == AF_INET6) {
		memcpy(raw, &in6->sin6_addr, sizeof(in6->sin6_addr));
		endpoint.port = in6->sin6_port;
	} else if (address->sa_family == AF_INET) {
		raw[10] = raw[11] = in->sin_addr.s_addr == INADDR_ANY ? 0 : 0xff;
		memcpy(&raw[12], &in->sin_addr, sizeof(in->sin_addr));
		endpoint.port = in->sin_port;
	}
	return endpoint;
}

static bool matches(const struct warpcm_endpoint *claimed, const struct warpcm_endpoint *actual)
{
	return (!claimed->port || claimed->port == actual->port) &&
	       (is_zero_gid(&claimed->address) ||
		memcmp(claimed->address.raw, actual->address.raw, sizeof(union ibv_gid)) == 0);
}

static bool is_claimed(int fd, const struct sockaddr *local_address)
{
	struct sockaddr_storage peer_address = {0};
	socklen_t size = sizeof(peer_address);
	bool connected = getpeername(fd, (struct sockaddr *)&peer_address, &size) == 0;
	struct warpcm_endpoint local = warpcm_endpoint_of(local_address);
	struct warpcm_endpoint peer = warpcm_endpoint_of((struct sockaddr *)&peer_address);
	struct warpcm_claim *claim;

	LIST_FOREACH (claim, &claims, in_all) {
		if (matches(&claim->local, &local) &&
		    (connected ? (claim->peer.port || claim->accepts) && matches(&claim->peer, &peer)
			       : claim->local.port))
			return true;
	}
	return false;
}

static bool leads_to_the_daemon(int fd)
{
	const char *named = warpcm_settings()->socket;
	union {
		struct sockaddr_un un;
		char terminated[sizeof(struct sockaddr_un) + 1];
	} peer = {.terminated = {0}};
	socklen_t size = sizeof(peer.un);

	if (getpeername(fd, (struct sockaddr *)&peer.un, &size) != 0)
		return false;
	/* The daemon knows its socket by another path, perhaps, and by a name with a suffix. */
	const char *name = *named ? basename(named) : "warpcm.sock";
	return strncmp(basename(peer.un.sun_path), name, strlen(name)) == 0;
}

static bool is_ours(int fd)
{
	struct sockaddr_storage local = {0};
	socklen_t size = sizeof(local);
	int type;
	socklen_t type_size = sizeof(type);

	/* librspreload's getsockopt would call librdmacm for an rsocket, and wait for the lock that is held here. */
	if (syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, &type, &type_size) != 0 || type != SOCK_STREAM ||
	    getsockname(fd, (struct sockaddr *)&local, &size) != 0)
		return false;
	return local.ss_family == AF_UNIX ? leads_to_the_daemon(fd) : is_claimed(fd, (struct sockaddr *)&local);
}

void close_inherited(void)
{
	int error = errno;
	DIR *fds = LIST_EMPTY(&claims) ? NULL : opendir("/proc/self/fd");

	if (fds) {
		for (struct dirent *entry = readdir(fds); entry; entry = readdir(fds)) {
			int fd = (int)strtol(entry->d_name, NULL, 10);

			if (entry->d_name[0] != '.' && is_ours(fd))
				close(fd);
		}
		closedir(fds);
	}
	LIST_INIT(&claims);
	errno = error;
}
