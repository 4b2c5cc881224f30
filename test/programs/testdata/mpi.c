/* Checks every byte of MPI's point-to-point and collective calls, among two or more ranks.
 *
 * Rank 0 prints "ok STEP" once all ranks have passed a step, and at the end how many bytes the
 * point-to-point steps carried. MPI's default error handler ends the job if a call fails. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* In bytes. libfabric sends these inline, in one buffer, in several, and by a Read. */
static const int sizes[] = {0, 1, 1000, 50001, 1000003};

static int rank, ranks;
static const char *step = "start";
static long long received; /* bytes, in point-to-point calls */

static void require(int condition, const char *what, long long where)
{
	if (condition)
		return;
	fprintf(stderr, "FAIL %s: rank %d has the wrong %s (%lld)\n", step, rank, what, where);
	MPI_Abort(WORLD, 1);
	exit(1);
}

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size + 1);
	require(memory != NULL, "amount of memory", (long long)size);
	return memory;
}

/* Each sender, receiver and tag has bytes of its own, which do not repeat within a message. */
static uint8_t byte_at(int i, int from, int to, int tag)
{
	uint64_t x = ((uint64_t)from << 56 | (uint64_t)to << 48 | (uint64_t)tag << 32 | (uint64_t)i) + 1;
	x *= 0x9e3779b97f4a7c15;
	return (uint8_t)((x ^ x >> 32) * 0x9e3779b97f4a7c15 >> 56);
}

static uint8_t *fill(uint8_t *data, int size, int to, int tag)
{
	for (int i = 0; i < size; i++)
		data[i] = byte_at(i, rank, to, tag);
	return data;
}

static void verify(const uint8_t *data, int size, int from, int to, int tag)
{
	for (int i = 0; i < size; i++)
		require(data[i] == byte_at(i, from, to, tag), "byte", i);
}

static void verify_message(const uint8_t *data, int size, const MPI_Status *status, int from, int tag)
{
	int count;
	MPI_Get_count(status, MPI_BYTE, &count);
	require(count == size, "length", count);
	require(status->MPI_SOURCE == from, "source", status->MPI_SOURCE);
	require(status->MPI_TAG == tag, "tag", status->MPI_TAG);
	verify(data, size, from, rank, tag);
	received += size;
}

/* Each rank in turn sends to the next, with MPI_Send and then MPI_Ssend. */
static void blocking(int size)
{
	uint8_t *data = allocate(1, size);
	for (int tag = 0; tag < 2; tag++) {
		for (int from = 0; from < ranks; from++) {
			int to = (from + 1) % ranks;
			MPI_Status status;
			if (rank == from) {
				(tag ? MPI_Ssend : MPI_Send)(fill(data, size, to, tag), size, MPI_BYTE, to, tag, WORLD);
			} else if (rank == to) {
				MPI_Recv(data, size, MPI_BYTE, from, tag, WORLD, &status);
				verify_message(data, size, &status, from, tag);
			}
		}
	}
	free(data);
}

/* Every rank sends to every other at once. */
static void nonblocking(int size)
{
	int peers = ranks - 1;
	uint8_t *in = allocate(peers, size), *out = allocate(peers, size);
	MPI_Request *requests = allocate(2 * (size_t)peers, sizeof(MPI_Request));
	MPI_Status *statuses = allocate(2 * (size_t)peers, sizeof(MPI_Status));
	for (int i = 0; i < peers; i++) {
		int peer = (rank + 1 + i) % ranks;
		size_t at = (size_t)i * size;
		MPI_Irecv(in + at, size, MPI_BYTE, peer, 2, WORLD, &requests[i]);
		MPI_Isend(fill(out + at, size, peer, 2), size, MPI_BYTE, peer, 2, WORLD, &requests[peers + i]);
	}
	MPI_Waitall(2 * peers, requests, statuses);
	for (int i = 0; i < peers; i++)
		verify_message(in + (size_t)i * size, size, &statuses[i], (rank + 1 + i) % ranks, 2);
	free(statuses);
	free(requests);
	free(out);
	free(in);
}

/* Rank 0 finds each message with a probe, so it has arrived before its receive. */
static void unexpected(int size)
{
	uint8_t *data = allocate(1, size);
	if (rank != 0)
		MPI_Send(fill(data, size, 0, 3), size, MPI_BYTE, 0, 3, WORLD);
	for (int i = 1; rank == 0 && i < ranks; i++) {
		MPI_Status found, status;
		MPI_Probe(MPI_ANY_SOURCE, 3, WORLD, &found);
		MPI_Recv(data, size, MPI_BYTE, found.MPI_SOURCE, 3, WORLD, &status);
		verify_message(data, size, &status, found.MPI_SOURCE, 3);
	}
	MPI_Barrier(WORLD); /* keeps the next size's messages from the probe */
	free(data);
}

static void broadcast(int size)
{
	int root = size % ranks;
	uint8_t *data = allocate(1, size);
	MPI_Bcast(rank == root ? fill(data, size, 0, 4) : data, size, MPI_BYTE, root, WORLD);
	verify(data, size, root, 0, 4);
	free(data);
}

static void allgather(int size)
{
	uint8_t *in = allocate(ranks, size), *out = allocate(1, size);
	MPI_Allgather(fill(out, size, 0, 5), size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
	for (int peer = 0; peer < ranks; peer++)
		verify(in + (size_t)peer * size, size, peer, 0, 5);
	free(out);
	free(in);
}

static void alltoall(int size)
{
	uint8_t *in = allocate(ranks, size), *out = allocate(ranks, size);
	for (int peer = 0; peer < ranks; peer++)
		fill(out + (size_t)peer * size, size, peer, 6);
	MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
	for (int peer = 0; peer < ranks; peer++)
		verify(in + (size_t)peer * size, size, peer, rank, 6);
	free(out);
	free(in);
}

static void allreduce(int size)
{
	int count = (size + 3) / 4;
	int *values = allocate(count, sizeof(int));
	for (int i = 0; i < count; i++)
		values[i] = byte_at(i, rank, 0, 7);
	MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, WORLD);
	for (int i = 0; i < count; i++) {
		int sum = 0;
		for (int peer = 0; peer < ranks; peer++)
			sum += byte_at(i, peer, 0, 7);
		require(values[i] == sum, "sum", i);
	}
	free(values);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(int size);
	} steps[] = {
		{"blocking", blocking},   {"nonblocking", nonblocking}, {"unexpected", unexpected},
		{"broadcast", broadcast}, {"allgather", allgather},     {"alltoall", alltoall},
		{"allreduce", allreduce},
	};
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	require(ranks >= 2, "number of peers", ranks - 1);

	for (int i = 0; i < COUNT(steps); i++) {
		step = steps[i].name;
		for (int j = 0; j < COUNT(sizes); j++)
			steps[i].run(sizes[j]);
		MPI_Barrier(WORLD);
		if (rank == 0)
			printf("ok %s\n", step);
	}
	long long total = 0;
	MPI_Reduce(&received, &total, 1, MPI_LONG_LONG, MPI_SUM, 0, WORLD);
	if (rank == 0)
		printf("%d ranks received %lld bytes point to point\n", ranks, total);
	MPI_Finalize();
	return 0;
}
