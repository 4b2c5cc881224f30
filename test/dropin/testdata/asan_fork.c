/* Makes fork safe under AddressSanitizer.
 *
 * The C library takes its allocator's locks around a fork. The sanitizer of GCC 12 does not, so a child
 * hangs if one of the core's threads was allocating or starting just then. Here a fork waits for both. */
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/auxv.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

/* Some of these run before the sanitizer has started. */
#define UNCHECKED __attribute__((no_sanitize_address))

void *__interceptor_malloc(size_t size);
void *__interceptor_calloc(size_t count, size_t size);
void *__interceptor_realloc(void *block, size_t size);
void __interceptor_free(void *block);
int __interceptor_pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*routine)(void *), void *arg);

/* A fork is the writer. Readers go first, so a starting thread can allocate while its creator has the lock. */
static pthread_rwlock_t forking = PTHREAD_RWLOCK_INITIALIZER;

UNCHECKED static bool is_in_loader(const void *code)
{
	const char *base = (const char *)getauxval(AT_BASE);
	const ElfW(Ehdr) *file = (const ElfW(Ehdr) *)base;
	const ElfW(Phdr) *segments = (const ElfW(Phdr) *)(base + file->e_phoff);

	for (int i = 0; i < file->e_phnum; i++)
		if ((uintptr_t)code - (uintptr_t)(base + segments[i].p_vaddr) < segments[i].p_memsz)
			return true;
	return false;
}

/* The leak check passes over the dynamic loader's blocks, but knows them only by its own caller. */
UNCHECKED static void *end_allocation(void *block, const void *caller)
{
	if (block && is_in_loader(caller))
		__lsan_ignore_object(block);
	pthread_rwlock_unlock(&forking);
	return block;
}

UNCHECKED void *malloc(size_t size)
{
	pthread_rwlock_rdlock(&forking);
	return end_allocation(__interceptor_malloc(size), __builtin_return_address(0));
}

UNCHECKED void *calloc(size_t count, size_t size)
{
	pthread_rwlock_rdlock(&forking);
	return end_allocation(__interceptor_calloc(count, size), __builtin_return_address(0));
}

UNCHECKED void *realloc(void *block, size_t size)
{
	pthread_rwlock_rdlock(&forking);
	return end_allocation(__interceptor_realloc(block, size), __builtin_return_address(0));
}

UNCHECKED void free(void *block)
{
	pthread_rwlock_rdlock(&forking);
	__interceptor_free(block);
	pthread_rwlock_unlock(&forking);
}

struct start {
	void *(*routine)(void *);
	void *arg;
	sem_t started;
};

static void *begin_thread(void *block)
{
	struct start *start = block;
	void *(*routine)(void *) = start->routine;
	void *arg = start->arg;

	sem_post(&start->started);
	return routine(arg);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*routine)(void *), void *arg)
{
	struct start start = {.routine = routine, .arg = arg};
	int cancel_state;

	sem_init(&start.started, 0, 0);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_rwlock_rdlock(&forking);
	int error = __interceptor_pthread_create(thread, attr, begin_thread, &start);
	while (!error && sem_wait(&start.started) != 0)
		continue;
	pthread_rwlock_unlock(&forking);
	pthread_setcancelstate(cancel_state, NULL);
	return error;
}

static void before_fork(void)
{
	pthread_rwlock_wrlock(&forking);
}

static void after_fork(void)
{
	pthread_rwlock_unlock(&forking);
}

static void after_fork_in_child(void)
{
	pthread_rwlock_init(&forking, NULL);
}

/* This precedes the libraries' constructors. So a fork takes this lock after theirs, under which they allocate. */
UNCHECKED static void follow_forks(void)
{
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

__attribute__((section(".preinit_array"), used)) static void (*const at_start)(void) = follow_forks;

#endif
