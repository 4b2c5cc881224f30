/* Go's runtime ends the process when it is refused memory, a thread or its poller's descriptors.
 * So what it needs is tried first, and a lack is an errno. */
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "verbs.h"

enum {
	ADDRESS_MIB = 1792, /* most is only reserved: Go's heap maps, and each thread's stack and malloc arena */
	DATA_MIB = 192,
	DESCRIPTORS = 8,
	THREADS = 8,
};

static bool can_map(size_t mib, int protection)
{
	void *block = mmap(NULL, mib << 20, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	return block != MAP_FAILED && munmap(block, mib << 20) == 0;
}

static bool has_descriptors(void)
{
	int fds[DESCRIPTORS];
	int n = 0;

	for (; n < DESCRIPTORS; n++) {
		fds[n] = eventfd(0, EFD_CLOEXEC);
		if (fds[n] < 0)
			break;
	}
	for (int i = 0; i < n; i++)
		close(fds[i]);
	return n == DESCRIPTORS;
}

static void *pass_gate(void *gate)
{
	pthread_mutex_lock(gate);
	pthread_mutex_unlock(gate);
	return NULL;
}

static bool has_threads(void)
{
	pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
	pthread_t threads[THREADS];
	int n = 0;

	pthread_mutex_lock(&gate);
	while (n < THREADS && pthread_create(&threads[n], NULL, pass_gate, &gate) == 0)
		n++;
	pthread_mutex_unlock(&gate);
	for (int i = 0; i < n; i++)
		pthread_join(threads[i], NULL);
	return n == THREADS;
}

int check_limits(const char *call)
{
	const size_t addresses = sizeof(void *) >= 8 ? ADDRESS_MIB : ADDRESS_MIB / 2;

	if (!can_map(addresses, PROT_NONE))
		return warpcm_fail(call, ENOMEM, "the core needs %zu MiB of address space: raise ulimit -v", addresses);
	if (!can_map(DATA_MIB, PROT_READ | PROT_WRITE))
		return warpcm_fail(call, ENOMEM, "the core needs room for %d MiB of data: raise ulimit -d", DATA_MIB);
	if (!has_descriptors())
		return warpcm_fail(call, EMFILE, "the core needs %d free descriptors: raise ulimit -n", DESCRIPTORS);
	if (!has_threads())
		return warpcm_fail(call, EAGAIN, "the core needs room for %d threads: raise ulimit -u", THREADS);
	return 0;
}
