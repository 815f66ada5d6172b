// Sends, writes and reads on connected queue pairs.
#include "check.h"

#include <arpa/inet.h>
#include <stdatomic.h>

#define MARKER_ID 0

struct link {
    struct end end;
    struct arena arena;
    // Counts the messages, in step with the peer. It gives each its ID and its content.
    unsigned serial;
};

static struct link open_link(const struct test *test, size_t largest_message) {
    struct link link = {
        .end = {.type = test->type, .uses_srq = test->uses_srq},
        .arena = create_arena(largest_message, ALL_ACCESS),
    };
    connect_to_peer(&link.end);
    return link;
}

static void close_link(struct link *link) {
    meet();
    require_no_completion(&link->end);
    destroy_end(&link->end);
    destroy_arena(&link->arena);
}

static bool is_send(enum ibv_wr_opcode opcode) {
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static bool has_immediate(enum ibv_wr_opcode opcode) {
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static uint32_t immediate(const struct link *link) {
    return htonl(0xa1b20000 + link->serial);
}

// An unreliable write, or one over TCP, may complete before it arrives, so an empty send follows it.
static bool needs_marker(const struct link *link, enum ibv_wr_opcode opcode) {
    return (link->end.type == IBV_QPT_UC || card.is_iwarp) && opcode == IBV_WR_RDMA_WRITE;
}

static void send_marker(struct link *link) {
    struct message empty = {0};
    post_send(&link->end, request_for(IBV_WR_SEND, MARKER_ID, &empty, (struct target){0}));
    completion(&link->end, MARKER_ID, IBV_WC_SUCCESS);
}

static void request(struct link *link, enum ibv_wr_opcode opcode, struct message message,
                    bool is_inline) {
    bool is_read = opcode == IBV_WR_RDMA_READ;
    if (!is_read)
        fill(&message, link->serial);
    struct target target;
    hear(&target, sizeof target);

    struct ibv_send_wr work = request_for(opcode, link->serial, &message, target);
    work.imm_data = immediate(link);
    work.send_flags |= is_inline ? IBV_SEND_INLINE : 0;
    post_send(&link->end, work);
    // Inline data belongs to the caller again at once.
    unsigned content = is_inline ? link->serial + 1 : link->serial;
    if (is_inline)
        fill(&message, content);

    struct ibv_wc done = completion(&link->end, link->serial, IBV_WC_SUCCESS);
    REQUIRE_EQUAL(done.opcode, is_read           ? IBV_WC_RDMA_READ
                               : is_send(opcode) ? IBV_WC_SEND
                                                 : IBV_WC_RDMA_WRITE);
    if (is_read)
        REQUIRE_EQUAL(done.byte_len, message.size);
    if (needs_marker(link, opcode))
        send_marker(link);
    tell("", 1);
    verify(&message, content);
}

// Looks first at both ends, which an unordered copy is likeliest to leave for last.
static void poll_last_byte(const struct message *message, unsigned seed) {
    volatile uint8_t *bytes = bytes_of(&message->pieces[0]);
    size_t last = message->size - 1;
    uint8_t wanted_first = content_byte(seed, 0), wanted_late = content_byte(seed, last - 1);
    double deadline = now() + PATIENCE;
    for (unsigned spins = 1; bytes[last] == BLANK; spins++)
        if (spins % 0x10000 == 0 && now() > deadline)
            FAIL("the last byte never came");
    atomic_thread_fence(memory_order_acquire);
    uint8_t first = bytes[0], late = bytes[last - 1];
    REQUIRE_EQUAL(first, wanted_first);
    REQUIRE_EQUAL(late, wanted_late);
    verify(message, seed);
}

static void respond(struct link *link, enum ibv_wr_opcode opcode, struct message message,
                    bool polls) {
    bool receives = is_send(opcode) || has_immediate(opcode);
    if (opcode == IBV_WR_RDMA_READ)
        fill(&message, link->serial);
    if (receives)
        post_receive(&link->end, link->serial, message.pieces, is_send(opcode) ? message.count : 0);
    if (needs_marker(link, opcode))
        post_receive(&link->end, MARKER_ID, NULL, 0);
    struct target target = is_send(opcode) ? (struct target){0} : target_of(&message);
    tell(&target, sizeof target);
    if (polls)
        poll_last_byte(&message, link->serial);
    hear(&(char){0}, 1);

    if (receives) {
        struct ibv_wc done = completion(&link->end, link->serial, IBV_WC_SUCCESS);
        REQUIRE_EQUAL(done.opcode, is_send(opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
        REQUIRE_EQUAL(done.byte_len, message.size);
        REQUIRE_EQUAL(!!(done.wc_flags & IBV_WC_WITH_IMM), has_immediate(opcode));
        if (has_immediate(opcode))
            REQUIRE_EQUAL(done.imm_data, immediate(link));
    }
    if (needs_marker(link, opcode))
        REQUIRE_EQUAL(completion(&link->end, MARKER_ID, IBV_WC_SUCCESS).byte_len, 0);
    verify(&message, link->serial);
}

enum manner { PLAIN, INLINE, POLLED };

static void transfer(struct link *link, enum ibv_wr_opcode opcode, size_t size, enum layout layout,
                     enum manner manner) {
    link->serial++;
    trying("opcode %d, %zu bytes, %s%s", opcode, size, layout_names[layout],
           manner == INLINE ? ", inline" : "");
    if (is_requester) {
        // The peer, which keeps in step, cannot know how much this card takes inline.
        bool is_inline = manner == INLINE && size <= link->end.max_inline;
        // A read over iWARP has one target.
        if (card.is_iwarp && opcode == IBV_WR_RDMA_READ && layout == SCATTERED)
            layout = UNALIGNED;
        request(link, opcode, lay_out(&link->arena, size, layout, 0), is_inline);
    } else {
        // Only a receive can scatter.
        layout = layout == SCATTERED && !is_send(opcode) ? UNALIGNED : layout;
        respond(link, opcode, lay_out(&link->arena, size, layout, 1), manner == POLLED);
    }
}

static void every_size(const struct test *test) {
    struct link link = open_link(test, MIB);
    for (size_t size = 0; (size = next_size(size));) {
        for (enum layout layout = ALIGNED; layout <= SCATTERED; layout++) {
            transfer(&link, test->opcode, size, layout, PLAIN);
            if (size <= MAX_INLINE && test->opcode != IBV_WR_RDMA_READ)
                transfer(&link, test->opcode, size, layout, INLINE);
        }
    }
    close_link(&link);
}

static void large(const struct test *test) {
    struct link link = open_link(test, 64 * MIB);
    transfer(&link, test->opcode, MIB, ALIGNED, PLAIN);
    transfer(&link, test->opcode, 5 * MIB + 1, UNALIGNED, PLAIN);
    transfer(&link, test->opcode, 64 * MIB, SCATTERED, PLAIN);
    close_link(&link);
}

static void last_byte(const struct test *test) {
    // A card may put a small receive in the completion entry, which only a poll unpacks.
    static const size_t sizes[] = {65, 257, 4096, 9001, 65536, MIB + 3};
    struct link link = open_link(test, 2 * MIB);
    for (size_t round = 0; round < 16; round++)
        for (size_t i = 0; i < COUNT(sizes); i++)
            transfer(&link, test->opcode, sizes[i], round % 2 ? UNALIGNED : ALIGNED, POLLED);
    close_link(&link);
}

// A full queue in one post, with only the last request signalled. Each moves a part of one message.
static void burst(const struct test *test) {
    const size_t part = 5003;
    bool is_read = test->opcode == IBV_WR_RDMA_READ;
    struct link link = open_link(test, QUEUE_DEPTH * part);
    for (unsigned round = 0; round < 8; round++) {
        trying("round %u", round);
        struct message whole = lay_out(&link.arena, QUEUE_DEPTH * part, UNALIGNED, is_requester);
        if (is_requester != is_read)
            fill(&whole, round);
        struct message parts[QUEUE_DEPTH];
        for (size_t i = 0; i < QUEUE_DEPTH; i++) {
            struct ibv_sge piece = {whole.pieces[0].addr + i * part, part, whole.pieces[0].lkey};
            parts[i] = (struct message){.size = part, .count = 1, .pieces = {piece}};
        }

        struct target target = target_of(&whole);
        if (is_requester) {
            hear(&target, sizeof target);
            struct ibv_send_wr chain[QUEUE_DEPTH];
            for (size_t i = 0; i < QUEUE_DEPTH; i++, target.address += part) {
                chain[i] = request_for(test->opcode, i, &parts[i], target);
                if (i + 1 < QUEUE_DEPTH) {
                    chain[i].send_flags = 0;
                    chain[i].next = &chain[i + 1];
                }
            }
            post_send(&link.end, chain[0]);
            completion(&link.end, QUEUE_DEPTH - 1, IBV_WC_SUCCESS);
            if (needs_marker(&link, test->opcode))
                send_marker(&link);
            meet();
        } else {
            size_t receives = is_send(test->opcode) ? QUEUE_DEPTH : 0;
            for (size_t i = 0; i < receives; i++)
                post_receive(&link.end, i, parts[i].pieces, 1);
            if (needs_marker(&link, test->opcode))
                post_receive(&link.end, MARKER_ID, NULL, 0);
            tell(&target, sizeof target);
            meet();
            if (needs_marker(&link, test->opcode))
                completion(&link.end, MARKER_ID, IBV_WC_SUCCESS);
            for (size_t i = 0; i < receives; i++)
                REQUIRE_EQUAL(completion(&link.end, i, IBV_WC_SUCCESS).byte_len, part);
        }
        verify(&whole, round);
        // siw completes a request while TCP still refers to its memory.
        meet();
    }
    close_link(&link);
}

const struct test transfer_tests[] = {
    {"rc-send", every_size, IBV_QPT_RC, IBV_WR_SEND},
    {"rc-send-immediate", every_size, IBV_QPT_RC, IBV_WR_SEND_WITH_IMM},
    {"rc-write", every_size, IBV_QPT_RC, IBV_WR_RDMA_WRITE},
    {"rc-write-immediate", every_size, IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM},
    {"rc-read", every_size, IBV_QPT_RC, IBV_WR_RDMA_READ},
    {"uc-send", every_size, IBV_QPT_UC, IBV_WR_SEND},
    {"uc-send-immediate", every_size, IBV_QPT_UC, IBV_WR_SEND_WITH_IMM},
    {"uc-write", every_size, IBV_QPT_UC, IBV_WR_RDMA_WRITE},
    {"uc-write-immediate", every_size, IBV_QPT_UC, IBV_WR_RDMA_WRITE_WITH_IMM},
    {"srq-send", every_size, IBV_QPT_RC, IBV_WR_SEND, .uses_srq = true},
    {"burst-send", burst, IBV_QPT_RC, IBV_WR_SEND},
    {"burst-write", burst, IBV_QPT_RC, IBV_WR_RDMA_WRITE},
    {"burst-read", burst, IBV_QPT_RC, IBV_WR_RDMA_READ},
    {"burst-srq-send", burst, IBV_QPT_RC, IBV_WR_SEND, .uses_srq = true},
    {"large-send", large, IBV_QPT_RC, IBV_WR_SEND},
    {"large-write", large, IBV_QPT_RC, IBV_WR_RDMA_WRITE},
    {"large-read", large, IBV_QPT_RC, IBV_WR_RDMA_READ},
    {"last-byte-send", last_byte, IBV_QPT_RC, IBV_WR_SEND},
    {"last-byte-write", last_byte, IBV_QPT_RC, IBV_WR_RDMA_WRITE},
    {0},
};
