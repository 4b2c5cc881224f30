/* What the files that describe the device share with each other. None of them loads the core. */
#ifndef WARPCM_DEVICE_H
#define WARPCM_DEVICE_H

#include "verbs.h"

#define DEVICE_NAME "warp0"

/* device.c */

/* Returns 0 if context is open on our device and port is its port. Otherwise it fails call with EINVAL. */
int check_port(const char *call, const struct ibv_context *context, uint32_t port);

/* gid.c */

/* Gives the number of GIDs and the port's LID, and returns 0 or an errno. */
int describe_gids(const char *call, int *count, uint16_t *lid);
/* Is ibv_query_gid_type: it sets *type to 1 for RoCE v2 and else to 0, and returns 0 or -1. */
int query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type);

/* names.c */

/* Is ibv_wr_opcode_str. */
const char *wr_opcode_name(enum ibv_wr_opcode opcode);

#endif
