// attach is a client of `rocedisk serve` that follows docs/protocol.md.
//
//   attach OWN_IP SERVER_IP TOKEN [STEP OFFSET LENGTH]...
//
// The step "write" takes its bytes from standard input and "read" puts them on
// standard output; "flush", "trim" and "zero" are commands. Each step's outcome
// goes to standard error. After an error the next step gets a new queue pair.
#include <endian.h>
#include <netdb.h>
#include <pthread.h>

#include "rc.h"

enum { FIRST_PSN = 1000 };

static struct {
	uint8_t data[1 << 20];
	struct { uint8_t op, zero[7]; uint64_t id, offset, length; } command;
	struct { uint8_t status, zero[7]; uint64_t id; char cause[240]; } reply;
} memory;
static FILE *control;
static uint32_t rkey;

static void *send_heartbeats(void *unused)
{
	while (dprintf(fileno(control), "{}\n") > 0)
		sleep(1);
	return NULL;
}

static const char *await_line(const char *prefix)
{
	static char line[4097];

	while (fgets(line, sizeof line, control))
		if (!strncmp(line, prefix, strlen(prefix)))
			return line;
	errx(1, "the server hung up before %s", prefix);
}

static uint64_t number(const char *line, const char *name)
{
	char key[32];
	int length = snprintf(key, sizeof key, "\"%s\":", name);

	MUST(line = strstr(line, key));
	return strtoull(line + length, NULL, 10);
}

static void attach(const char *server, const char *token)
{
	const char body[] = "{\"region\":\"disk\"}", *status;
	struct addrinfo *address;
	pthread_t heart;
	int fd;

	MUST(!getaddrinfo(server, "4791", &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &address));
	MUST((fd = socket(address->ai_family, SOCK_STREAM, 0)) >= 0);
	MUST(!connect(fd, address->ai_addr, address->ai_addrlen) && (control = fdopen(fd, "r")));
	dprintf(fd, address->ai_family == AF_INET ? "POST /v1/attach HTTP/1.1\r\nHost: %s:4791\r\n" :
						    "POST /v1/attach HTTP/1.1\r\nHost: [%s]:4791\r\n", server);
	dprintf(fd, "Connection: Upgrade\r\nUpgrade: rocedisk/1\r\nAuthorization: Bearer %s\r\n"
		    "Content-Length: %zu\r\n\r\n%s", token, strlen(body), body);
	if (strncmp(status = await_line("HTTP/"), "HTTP/1.1 101", 12))
		errx(1, "%s", status);
	MUST(!pthread_create(&heart, NULL, send_heartbeats, NULL));
	fprintf(stderr, "size %lu\n", number(await_line("{\"grant\""), "size"));
}

static void connect_lane(const char *own, const char *server)
{
	const char *connected;

	open_queue_pair(&memory, sizeof memory, 0, 0);
	dprintf(fileno(control), "{\"connect\":{\"lane\":0,\"qpn\":%u,\"psn\":%d,\"port\":4791,\"mtu\":4096,\"foreign\":true}}\n",
		qp->qp_num, FIRST_PSN);
	connected = await_line("{\"connected\"");
	rkey = number(connected, "rkey");
	connect_queue_pair(own, server, (struct ibv_qp_attr){
		.path_mtu = IBV_MTU_256 + __builtin_ctz(number(connected, "mtu") / 256), .retry_cnt = 7,
		.dest_qp_num = number(connected, "qpn"), .rq_psn = number(connected, "psn"), .sq_psn = FIRST_PSN });
}

static void post(enum ibv_wr_opcode opcode, void *local, uint32_t length, uint64_t offset)
{
	struct ibv_sge sge = { (uintptr_t)local, length, mr->lkey };
	struct ibv_send_wr wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1, .wr.rdma = { offset, rkey } }, *bad;

	MUST(!ibv_post_send(qp, &wr, &bad));
}

static const char *command(uint8_t op, uint64_t offset, uint64_t length)
{
	static const char *const statuses[] = { "done", "invalid", "refused", "failed" };
	static uint64_t id;
	struct ibv_sge sge = { (uintptr_t)&memory.reply, sizeof memory.reply, mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	MUST(!ibv_post_recv(qp, &wr, &bad));
	memory.command = (typeof(memory.command)){ op, {}, htobe64(++id), htobe64(offset), htobe64(length) };
	post(IBV_WR_SEND, &memory.command, sizeof memory.command, 0);
	for (int completions = 0; completions < 2; completions++)
		MUST(await_completion().status == IBV_WC_SUCCESS);
	MUST(be64toh(memory.reply.id) == id && memory.reply.status < 4);
	return statuses[memory.reply.status];
}

static const char *transfer(int writes, uint64_t offset, uint64_t length)
{
	enum ibv_wc_status status;

	MUST(length <= sizeof memory.data && (!writes || fread(memory.data, length, 1, stdin)));
	post(writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, memory.data, length, offset);
	if ((status = await_completion().status) != IBV_WC_SUCCESS) {
		MUST(!ibv_destroy_qp(qp));
		qp = NULL;
		return ibv_wc_status_str(status);
	}
	MUST(writes || fwrite(memory.data, length, 1, stdout));
	return "done";
}

int main(int argc, char **argv)
{
	if (argc < 4 || (argc - 4) % 3)
		errx(2, "usage: attach OWN_IP SERVER_IP TOKEN [STEP OFFSET LENGTH]...");
	attach(argv[2], argv[3]);
	for (char **step = argv + 4; *step; step += 3) {
		uint64_t offset = strtoull(step[1], NULL, 0), length = strtoull(step[2], NULL, 0);
		int op = !strcmp(*step, "flush") ? 1 : !strcmp(*step, "trim") ? 2 : !strcmp(*step, "zero") ? 3 : 0;

		if (!qp)
			connect_lane(argv[1], argv[2]);
		fprintf(stderr, "%s: %s\n", *step,
			op ? command(op, offset, length) : transfer(!strcmp(*step, "write"), offset, length));
	}
}
