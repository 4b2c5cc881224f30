/* QPs that are connected by GID and QP number, without rdma_cm, for the cases. */
#ifndef BY_NUMBER_H
#define BY_NUMBER_H

#include "work.h"

/* What the moves to RTR and RTS need. */
struct aim {
	uint32_t qp_num;
	struct ibv_ah_attr path;
	uint8_t timeout, retry_cnt, rnr_retry;
};

/* Makes an end with a context of its own, and a QP in INIT. */
void end_open(struct end *end);
/* Returns a patient aim at a QP of this host, from and to the GID with that index. */
struct aim aim_at(const struct end *end, uint32_t qp_num, int gid_index);
/* Returns the same aim, but one that gives up after a single short try. */
struct aim impatient(struct aim aim);
/* Returns the result of ibv_modify_qp. */
int try_rtr(const struct end *end, struct aim aim);
void move_to_rts(const struct end *end, struct aim aim);
/* Moves a QP from INIT through RTR to RTS. */
#define AIM(...) (HERE, take_aim(__VA_ARGS__))
void take_aim(const struct end *end, struct aim aim);
/* Aims two ends in INIT at each other. */
void pair_aim(const struct pair *pair, int gid_index);
void pair_open_by_number(struct pair *pair);
/* Moves a QP to RESET, and on to INIT. */
void start_over(const struct end *end);
/* Returns the index of an IP address in the GID table, or -1. */
int find_gid(struct ibv_context *context, const char *ip);

/* Forks. Each process then has an end in RTS that is aimed at the other's. */
pid_t fork_aimed(struct end *end, struct aim (*adjust)(struct aim));

#endif
