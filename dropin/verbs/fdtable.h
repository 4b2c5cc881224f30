/* A table of objects by descriptor. Zeros are an empty one, and its user provides the lock. */
#ifndef WARPCM_FDTABLE_H
#define WARPCM_FDTABLE_H

#include <stdbool.h>
#include <stdlib.h>

struct fd_table {
	void **objects;
	int slots;
};

/* Returns NULL if fd has no object. */
static inline void *fd_table_find(const struct fd_table *table, int fd)
{
	return fd >= 0 && fd < table->slots ? table->objects[fd] : NULL;
}

/* Returns false if the table cannot grow. It need not for an fd that has had an object. */
static inline bool fd_table_store(struct fd_table *table, int fd, void *object)
{
	if (fd >= table->slots) {
		int slots = 2 * fd + 1;
		void *grown = reallocarray((void *)table->objects, slots, sizeof(void *));

		if (!grown)
			return false;
		table->objects = (void **)grown;
		while (table->slots < slots)
			table->objects[table->slots++] = NULL;
	}
	table->objects[fd] = object;
	return true;
}

#endif
