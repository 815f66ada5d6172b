// verbs-check: moves data through stock libibverbs and checks every byte, status and event.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define PAGE (4 * KIB)

#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define REQUIRE(condition) ((condition) ? (void)0 : FAIL("not true: %s (errno: %m)", #condition))
#define REQUIRE_EQUAL(found, wanted) require_equal(__FILE__, __LINE__, #found, found, wanted)

// main.c

struct test {
    const char *name;
    void (*run)(const struct test *);
    enum ibv_qp_type type;
    enum ibv_wr_opcode opcode;
    bool uses_srq;
    int length;
};

// Each list ends with an empty entry. The first five need a peer.
extern const struct test transfer_tests[], atomic_tests[], datagram_tests[], limit_tests[];
extern const struct test iwarp_tests[], error_tests[], queue_tests[];

// Notes what is being tried, for the message of a failure.
__attribute__((format(printf, 1, 2))) void trying(const char *format, ...);
__attribute__((format(printf, 3, 4))) _Noreturn void fail(const char *file, int line,
                                                          const char *format, ...);
void require_equal(const char *file, int line, const char *what, uint64_t found, uint64_t wanted);
double now(void);

// Seconds to wait for anything that must happen.
#define PATIENCE 60

// peer.c: a TCP connection to the other process.

// The client is the requester; the server responds.
extern bool is_requester;

// With no host, waits for a client.
void find_peer(const char *host);
void tell(const void *data, size_t size);
void hear(void *data, size_t size);
// Returns once both processes have called it.
void meet(void);

// card.c

#define MAX_PIECES 4
// For an end that asks for more.
#define MOST_PIECES 32
#define MAX_INLINE 96
#define IWARP_MAX_INLINE 48
#define QUEUE_DEPTH 64
#define READS_IN_FLIGHT 4
#define QKEY 0x76726e69
#define MULTICAST_QPN 0xffffff
#define RETRY_FOREVER 7
#define ALL_ACCESS                                                               \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
     IBV_ACCESS_REMOTE_ATOMIC)

extern struct card {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_port_attr port;
    struct ibv_gid_entry gid;
    // Whether unicast packets have a GRH, which only InfiniBand can do without.
    bool is_global;
    bool is_iwarp;
    // In one request; at most MAX_PIECES.
    int max_pieces;
} card;

struct address {
    union ibv_gid gid;
    uint32_t qpn, psn;
    uint16_t lid;
    enum ibv_mtu mtu;
};

// A queue pair with one completion queue. The caller sets the first group of fields.
struct end {
    enum ibv_qp_type type;
    bool uses_srq;
    int depth, cq_entries, pieces;
    bool fails_on_rnr;

    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    size_t max_inline;
    struct address own, peer;
    // For iWARP.
    struct rdma_cm_id *id;
};

void open_card(const char *name, int gid_index, bool is_global);
size_t mtu_bytes(enum ibv_mtu mtu);
struct ibv_ah_attr path_to(const struct address *address);
// Makes only the queue pair, on the queues that `end` has.
void create_qp(struct end *end);
void create_end(struct end *end);
void destroy_end(struct end *end);
void ready_to_receive(struct end *end, const struct address *peer);
void ready_to_send(struct end *end);
// Creates the end, and connects it to the one that the peer process creates.
void connect_to_peer(struct end *end);
void post_send(struct end *end, struct ibv_send_wr request);
void post_receive(struct end *end, uint64_t id, struct ibv_sge *pieces, int count);
// Waits for the next completion, which must have this ID and status.
struct ibv_wc completion(struct end *end, uint64_t id, enum ibv_wc_status status);
void require_no_completion(struct end *end);

// connection.c: iWARP's queue pairs connect only through the connection manager.

// The server's address, as text.
extern const char *listening_address;

void connect_by_manager(struct end *end);

// speed.c

void take_sample(char *words);

// message.c

// Memory for one message at a time, under two keys.
struct arena {
    uint8_t *start;
    size_t size;
    struct ibv_mr *regions[2];
};

enum layout { ALIGNED, UNALIGNED, SCATTERED };
extern const char *const layout_names[3];

// Pieces of an arena, with guard bytes on both sides of each.
struct message {
    size_t size;
    int count;
    struct ibv_sge pieces[MOST_PIECES];
    uint32_t rkey;
};

// What a requester must know of its target.
struct target {
    uint64_t address;
    uint32_t rkey;
};

// Fills guards and unwritten messages. No content has this byte.
#define BLANK 0xee

// Its pages lie apart on the bus, or with `create_plain_arena` wherever the kernel puts them.
struct arena create_arena(size_t largest_message, int access);
struct arena create_plain_arena(size_t largest_message, int access);
void destroy_arena(struct arena *arena);
// Gives a blank message. Each variant of a layout has its own offsets and cuts.
struct message lay_out(const struct arena *arena, size_t size, enum layout layout, int variant);
struct target target_of(const struct message *message);
uint8_t *bytes_of(const struct ibv_sge *piece);
uint8_t content_byte(unsigned seed, size_t offset);
void fill(const struct message *message, unsigned seed);
// These two check the guards as well.
void verify(const struct message *message, unsigned seed);
void verify_blank(const struct message *message);
void verify_guards(const struct message *message);
// A signalled request for the whole message.
struct ibv_send_wr request_for(enum ibv_wr_opcode opcode, uint64_t id, struct message *message,
                               struct target target);
// Returns the size after this one, or 0 at the end. The first comes after 0.
size_t next_size(size_t size);
