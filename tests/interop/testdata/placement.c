// placement is a peer for Atomic Write and Flush, which probe.c cannot post.
//
//   placement OWN_IP PEER_IP PEER_QPN PEER_RKEY RETRY_COUNT
//
// It prints its QP number, address and key, and then answers each line of its
// standard input with one line:
//   atomicwrite ADDR VALUE   posts an Atomic Write, and gives the status
//   flush                    posts a Flush, and gives the status
//   word                     gives its own 8 bytes
#include "rc.h"

// The kernel's values, which rdma-core names only after version 44.
enum { WR_FLUSH = 14, ACCESS_FLUSH_GLOBAL = 1 << 8 };

int main(int argc, char **argv)
{
	const unsigned access = IBV_ACCESS_REMOTE_WRITE | ACCESS_FLUSH_GLOBAL;
	static uint64_t word;
	uint64_t address, value;
	char line[64];

	if (argc != 6)
		errx(2, "usage: placement OWN_IP PEER_IP PEER_QPN PEER_RKEY RETRY_COUNT");
	setlinebuf(stdout);
	open_queue_pair(&word, sizeof word, access, IBV_QP_EX_WITH_ATOMIC_WRITE);
	connect_queue_pair(argv[1], argv[2], (struct ibv_qp_attr){
		.qp_access_flags = access, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = atoi(argv[3]), .retry_cnt = atoi(argv[5]) });
	printf("%u %lu %u\n", qp->qp_num, (uintptr_t)&word, mr->rkey);

	while (fgets(line, sizeof line, stdin)) {
		if (sscanf(line, "atomicwrite %lu %lu", &address, &value) == 2) {
			struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp);

			ibv_wr_start(extended);
			ibv_wr_atomic_write(extended, strtoul(argv[4], NULL, 10), address, &value);
			MUST(!ibv_wr_complete(extended));
			value = await_completion().status;
		} else if (!strcmp(line, "flush\n")) {
			// Version 44 passes the opcode on but none of its fields, so they are all zero.
			struct ibv_send_wr wr = { .opcode = WR_FLUSH }, *bad;

			MUST(!ibv_post_send(qp, &wr, &bad));
			value = await_completion().status;
		} else {
			value = word;
		}
		printf("%lu\n", value);
	}
}
