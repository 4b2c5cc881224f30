/* What the files of libibverbs share with each other. */
#ifndef WARPCM_VERBS_H
#define WARPCM_VERBS_H

#include <stddef.h>

#include "shared.h"

/* device.c */

/* Reports whether device is the one that ibv_get_device_list gives. */
bool is_our_device(const struct ibv_device *device);
/* The query_port operation of struct verbs_context, which fills size bytes of attr. */
int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size);

#endif
