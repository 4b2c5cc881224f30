/* Work requests, completions and asynchronous events, for the cases. */
#ifndef WORK_H
#define WORK_H

#include "pair.h"

struct ibv_sge sge_at(const struct end *end, size_t offset, uint32_t length);

/* A send request with its one SGE. */
struct work {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
};
/* Returns a signalled request on the bytes at offset in the end's buffer. A Write, Read or atomic aims at the
 * same offset in the peer's, and an atomic has 0 for its operands. The peer may be NULL for a Send. */
struct work work_at(uint64_t id, enum ibv_wr_opcode opcode, const struct end *end, const struct end *peer,
		    size_t offset, uint32_t length);
/* Posts requests as one chain. */
#define POST(...) (HERE, post(__VA_ARGS__))
void post(const struct end *end, struct work *chain, size_t count);
#define POST_AT(...) (HERE, post_at(__VA_ARGS__))
void post_at(uint64_t id, enum ibv_wr_opcode opcode, const struct end *end, const struct end *peer, size_t offset,
	     uint32_t length);
/* Posts a receive, to the end's SRQ if it has one. */
#define POST_RECV(...) (HERE, post_recv(__VA_ARGS__))
void post_recv(uint64_t id, const struct end *end, struct ibv_sge sge);

/* Waits for the CQ's next entry, and checks it. */
#define EXPECT_WC(...) (HERE, expect_wc(__VA_ARGS__))
struct ibv_wc expect_wc(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status);
#define EXPECT_DONE(...) (HERE, expect_done(__VA_ARGS__))
struct ibv_wc expect_done(struct ibv_cq *cq, uint64_t id, enum ibv_wc_opcode opcode);
/* Checks that the CQ stays empty for QUIET_MS. */
#define EXPECT_EMPTY(cq) (HERE, expect_empty(cq))
void expect_empty(struct ibv_cq *cq);

/* Waits for an asynchronous event about a QP or an SRQ. Events about other objects may come first. */
#define EXPECT_ASYNC(...) (HERE, expect_async(__VA_ARGS__))
void expect_async(struct ibv_context *context, const void *object, enum ibv_event_type type);

enum ibv_qp_state state_of(struct ibv_qp *qp);
void move_to(struct ibv_qp *qp, enum ibv_qp_state state);

/* Each passes one short message, made from the seed, through the start of the buffers. */
void send_message(const struct end *end, unsigned seed);
void receive_message(const struct end *end, unsigned seed);
/* Passes a message each way. */
#define EXCHANGE(...) (HERE, exchange(__VA_ARGS__))
void exchange(const struct pair *pair, unsigned seed);
/* Opens a new pair, exchanges messages, and closes it. */
#define CONNECTS() (HERE, connects())
void connects(void);

#endif
