/* Closes the sockets that a forked child has inherited from its parent's core.
 *
 * The child cannot use them. If it kept them, a port would stay taken after the parent had freed
 * it, and neither peers nor the daemon would notice the parent's death. That core has no thread
 * here to ask, so its sockets are known by their addresses. */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "cm.h"

static LIST_HEAD(, cm_id) all_ids; /* guarded by warpcm_lock */

void add_to_all_ids(struct cm_id *id)
{
	warpcm_lock();
	LIST_INSERT_HEAD(&all_ids, id, in_all);
	warpcm_unlock();
}

void remove_from_all_ids(struct cm_id *id)
{
	warpcm_lock();
	LIST_REMOVE(id, in_all);
	warpcm_unlock();
}

static bool is_bound_by_an_id(const struct sockaddr *local)
{
	const union ibv_gid wildcard = {0};
	union ibv_gid gid = gid_of(local);
	struct cm_id *id;

	LIST_FOREACH (id, &all_ids, in_all) {
		const struct sockaddr *bound = &id->rdma.route.addr.src_addr;

		if (!port_of(bound) || port_of(bound) != port_of(local))
			continue;
		union ibv_gid own = gid_of(bound);
		if (memcmp(own.raw, gid.raw, sizeof(gid)) == 0 || memcmp(own.raw, wildcard.raw, sizeof(gid)) == 0)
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
	/* The daemon may know its socket by another path, but the file's name is the same. */
	return strcmp(basename(peer.un.sun_path), *named ? basename(named) : "warpcm.sock") == 0;
}

static bool is_ours(int fd)
{
	struct sockaddr_storage local = {0};
	socklen_t size = sizeof(local);
	int type;
	socklen_t type_size = sizeof(type);

	if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &type_size) != 0 || type != SOCK_STREAM ||
	    getsockname(fd, (struct sockaddr *)&local, &size) != 0)
		return false;
	return local.ss_family == AF_UNIX ? leads_to_the_daemon(fd) : is_bound_by_an_id((struct sockaddr *)&local);
}

static void close_inherited(void)
{
	int error = errno;
	DIR *fds = LIST_EMPTY(&all_ids) ? NULL : opendir("/proc/self/fd");

	if (fds) {
		for (struct dirent *entry = readdir(fds); entry; entry = readdir(fds)) {
			int fd = (int)strtol(entry->d_name, NULL, 10);

			if (entry->d_name[0] != '.' && is_ours(fd))
				close(fd);
		}
		closedir(fds);
	}
	LIST_INIT(&all_ids);
	errno = error;
}

__attribute__((constructor)) static void begin(void)
{
	pthread_atfork(NULL, NULL, close_inherited);
}
