/* The names of enum values, and the rates. Scripts match these strings, so they are the ones that users know.
 * Values that old headers lack follow the last named one, or are given by number. */
#include "device.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define NAME_OF(names, value) ((size_t)(value) < COUNT(names) && (names)[value] ? (names)[value] : "unknown")

EXPORT const char *ibv_node_type_str(enum ibv_node_type node_type)
{
	static const char *const names[] = {
		[IBV_NODE_CA] = "InfiniBand channel adapter",
		[IBV_NODE_SWITCH] = "InfiniBand switch",
		[IBV_NODE_ROUTER] = "InfiniBand router",
		[IBV_NODE_RNIC] = "iWARP NIC",
		[IBV_NODE_USNIC] = "usNIC",
		[IBV_NODE_USNIC_UDP] = "usNIC UDP",
		"unspecified",
	};
	return NAME_OF(names, node_type);
}

EXPORT const char *ibv_port_state_str(enum ibv_port_state port_state)
{
	static const char *const names[] = {
		[IBV_PORT_NOP] = "no state change (NOP)",
		[IBV_PORT_DOWN] = "down",
		[IBV_PORT_INIT] = "init",
		[IBV_PORT_ARMED] = "armed",
		[IBV_PORT_ACTIVE] = "active",
		[IBV_PORT_ACTIVE_DEFER] = "active defer",
	};
	return NAME_OF(names, port_state);
}

EXPORT const char *ibv_event_type_str(enum ibv_event_type event)
{
	static const char *const names[] = {
		[IBV_EVENT_CQ_ERR] = "CQ error",
		[IBV_EVENT_QP_FATAL] = "local work queue catastrophic error",
		[IBV_EVENT_QP_REQ_ERR] = "invalid request local work queue error",
		[IBV_EVENT_QP_ACCESS_ERR] = "local access violation work queue error",
		[IBV_EVENT_COMM_EST] = "communication established",
		[IBV_EVENT_SQ_DRAINED] = "send queue drained",
		[IBV_EVENT_PATH_MIG] = "path migrated",
		[IBV_EVENT_PATH_MIG_ERR] = "path migration request error",
		[IBV_EVENT_DEVICE_FATAL] = "local catastrophic error",
		[IBV_EVENT_PORT_ACTIVE] = "port active",
		[IBV_EVENT_PORT_ERR] = "port error",
		[IBV_EVENT_LID_CHANGE] = "LID change",
		[IBV_EVENT_PKEY_CHANGE] = "P_Key change",
		[IBV_EVENT_SM_CHANGE] = "SM change",
		[IBV_EVENT_SRQ_ERR] = "SRQ catastrophic error",
		[IBV_EVENT_SRQ_LIMIT_REACHED] = "SRQ limit reached",
		[IBV_EVENT_QP_LAST_WQE_REACHED] = "last WQE reached",
		[IBV_EVENT_CLIENT_REREGISTER] = "client reregistration",
		[IBV_EVENT_GID_CHANGE] = "GID table change",
		[IBV_EVENT_WQ_FATAL] = "WQ fatal",
		"Device link speed change",
	};
	return NAME_OF(names, event);
}

EXPORT const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	static const char *const names[] = {
		[IBV_WC_SUCCESS] = "success",
		[IBV_WC_LOC_LEN_ERR] = "local length error",
		[IBV_WC_LOC_QP_OP_ERR] = "local QP operation error",
		[IBV_WC_LOC_EEC_OP_ERR] = "local EE context operation error",
		[IBV_WC_LOC_PROT_ERR] = "local protection error",
		[IBV_WC_WR_FLUSH_ERR] = "Work Request Flushed Error",
		[IBV_WC_MW_BIND_ERR] = "memory management operation error",
		[IBV_WC_BAD_RESP_ERR] = "bad response error",
		[IBV_WC_LOC_ACCESS_ERR] = "local access error",
		[IBV_WC_REM_INV_REQ_ERR] = "remote invalid request error",
		[IBV_WC_REM_ACCESS_ERR] = "remote access error",
		[IBV_WC_REM_OP_ERR] = "remote operation error",
		[IBV_WC_RETRY_EXC_ERR] = "transport retry counter exceeded",
		[IBV_WC_RNR_RETRY_EXC_ERR] = "RNR retry counter exceeded",
		[IBV_WC_LOC_RDD_VIOL_ERR] = "local RDD violation error",
		[IBV_WC_REM_INV_RD_REQ_ERR] = "remote invalid RD request",
		[IBV_WC_REM_ABORT_ERR] = "aborted error",
		[IBV_WC_INV_EECN_ERR] = "invalid EE context number",
		[IBV_WC_INV_EEC_STATE_ERR] = "invalid EE context state",
		[IBV_WC_FATAL_ERR] = "fatal error",
		[IBV_WC_RESP_TIMEOUT_ERR] = "response timeout error",
		[IBV_WC_GENERAL_ERR] = "general error",
		[IBV_WC_TM_ERR] = "TM error",
		[IBV_WC_TM_RNDV_INCOMPLETE] = "TM software rendezvous",
	};
	return NAME_OF(names, status);
}

const char *wr_opcode_name(enum ibv_wr_opcode opcode)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "rdma-write",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "rdma-write-with-imm",
		[IBV_WR_SEND] = "send",
		[IBV_WR_SEND_WITH_IMM] = "send-with-imm",
		[IBV_WR_RDMA_READ] = "rdma-read",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "atomic-cmp-and-swp",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "atomic-fetch-and-add",
		[IBV_WR_LOCAL_INV] = "local-inv",
		[IBV_WR_BIND_MW] = "bind-mw",
		[IBV_WR_SEND_WITH_INV] = "send-with-inv",
		[IBV_WR_TSO] = "tso",
		"driver1",
		[14] = "flush",
		"atomic-write",
	};
	return NAME_OF(names, opcode);
}

/* By enum ibv_rate: the signalling rate, and the multiple of 2.5 Gb/s where one is defined. */
static const struct {
	int mbps, multiple;
} rates[] = {
	[IBV_RATE_2_5_GBPS] = {2500, 1},
	[IBV_RATE_5_GBPS] = {5000, 2},
	[IBV_RATE_10_GBPS] = {10000, 4},
	[IBV_RATE_14_GBPS] = {14062, 0},
	[IBV_RATE_20_GBPS] = {20000, 8},
	[IBV_RATE_25_GBPS] = {25781, 0},
	[IBV_RATE_28_GBPS] = {28125, 11},
	[IBV_RATE_30_GBPS] = {30000, 12},
	[IBV_RATE_40_GBPS] = {40000, 16},
	[IBV_RATE_50_GBPS] = {53125, 20},
	[IBV_RATE_56_GBPS] = {56250, 0},
	[IBV_RATE_60_GBPS] = {60000, 24},
	[IBV_RATE_80_GBPS] = {80000, 32},
	[IBV_RATE_100_GBPS] = {103125, 0},
	[IBV_RATE_112_GBPS] = {112500, 0},
	[IBV_RATE_120_GBPS] = {120000, 48},
	[IBV_RATE_168_GBPS] = {168750, 0},
	[IBV_RATE_200_GBPS] = {206250, 0},
	[IBV_RATE_300_GBPS] = {309375, 0},
	[IBV_RATE_400_GBPS] = {425000, 160},
	[IBV_RATE_600_GBPS] = {637500, 240},
	{850000, 320},
	{1275000, 480},
};

EXPORT int ibv_rate_to_mult(enum ibv_rate rate)
{
	return (size_t)rate < COUNT(rates) && rates[rate].multiple ? rates[rate].multiple : -1;
}

EXPORT int ibv_rate_to_mbps(enum ibv_rate rate)
{
	return (size_t)rate < COUNT(rates) && rates[rate].mbps ? rates[rate].mbps : -1;
}

EXPORT enum ibv_rate mult_to_ibv_rate(int mult)
{
	for (size_t rate = 0; rate < COUNT(rates); rate++)
		if (rates[rate].multiple == mult)
			return (enum ibv_rate)rate;
	return IBV_RATE_MAX;
}

EXPORT enum ibv_rate mbps_to_ibv_rate(int mbps)
{
	for (size_t rate = 0; rate < COUNT(rates); rate++)
		if (rates[rate].mbps == mbps)
			return (enum ibv_rate)rate;
	return IBV_RATE_MAX;
}
