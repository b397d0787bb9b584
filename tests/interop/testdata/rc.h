// What the test programs share: one registered buffer, and one RC queue pair.
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MUST(x) do { if (!(x)) err(1, "%s", #x); } while (0)

static struct ibv_context *device;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qp;

static void open_queue_pair(void *memory, size_t size, unsigned access, uint64_t extended_ops)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_pd *pd;

	MUST(devices && devices[0] && (device = ibv_open_device(devices[0])));
	MUST(pd = ibv_alloc_pd(device));
	MUST(mr = ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE | access));
	MUST(cq = ibv_create_cq(device, 32, NULL, NULL, 0));
	MUST(qp = ibv_create_qp_ex(device, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = { 16, 16, 1, 1 }, .sq_sig_all = 1,
		.pd = pd, .send_ops_flags = extended_ops,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (extended_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0) }));
}

static union ibv_gid parse_gid(const char *address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	MUST(inet_pton(AF_INET, address, gid.raw + 12) || inet_pton(AF_INET6, address, gid.raw));
	return gid;
}

// connect_queue_pair goes to RTS. The caller fills in what the two ends agreed on.
static void connect_queue_pair(const char *own, const char *peer, struct ibv_qp_attr attr)
{
	union ibv_gid wanted = parse_gid(own);
	struct ibv_gid_entry entry;
	const int steps[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				IBV_QP_MAX_QP_RD_ATOMIC,
	};

	for (int index = 0; !attr.ah_attr.is_global; index++) {
		MUST(ibv_query_gid_ex(device, 1, index, &entry, 0) == 0);
		if (entry.gid_type == IBV_GID_TYPE_ROCE_V2 && !memcmp(&entry.gid, &wanted, sizeof wanted))
			attr.ah_attr = (struct ibv_ah_attr){ .is_global = 1, .port_num = 1,
				.grh = { .dgid = parse_gid(peer), .sgid_index = index, .hop_limit = 64 } };
	}
	attr.port_num = attr.max_dest_rd_atomic = attr.max_rd_atomic = 1;
	attr.min_rnr_timer = 12, attr.timeout = 14, attr.rnr_retry = 7;
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[attr.qp_state]) == 0);
}

static struct ibv_wc await_completion(void)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) == 0)
		usleep(1000);
	return wc;
}
