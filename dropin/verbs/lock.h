/* A lock that a thread of the program holds from one call to another, as from ibv_wr_start to ibv_wr_complete. */
#ifndef WARPCM_LOCK_H
#define WARPCM_LOCK_H

#include <pthread.h>

#include "shared.h"

struct held_lock {
	pthread_mutex_t mutex;
	unsigned generation;
};

static inline struct held_lock new_lock(void)
{
	return (struct held_lock){PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP, warpcm_generation()};
}

/* Returns 0, or EDEADLK if the thread has the lock already. A forked child takes no lock that it has
 * inherited, since its holder may not exist there. The core refuses such an object. */
static inline int take_lock(struct held_lock *lock)
{
	return lock->generation == warpcm_generation() ? pthread_mutex_lock(&lock->mutex) : 0;
}

/* Does nothing unless the thread has the lock. */
static inline void drop_lock(struct held_lock *lock)
{
	pthread_mutex_unlock(&lock->mutex);
}

#endif
