// Requests and regions at the limits of a card with long lists, deep page tables or moderation.
#include "check.h"

#include <sys/mman.h>
#include <unistd.h>

#define STRIDE (4 * PAGE + 3)
// Entries in one of the driver's page tables.
#define TABLE 2048
#define HUGE_PAGE (2 * MIB)

static struct message in_pieces(const struct arena *arena, size_t size, int count) {
    struct message message = {.size = size, .count = count};
    memset(arena->start, BLANK, arena->size);
    for (int i = count - 1; i >= 0; i--) {
        size_t length = i ? 1 + (size - i - 1) / 9 : size;
        message.pieces[i] = (struct ibv_sge){(uintptr_t)arena->start + PAGE + i * STRIDE, length,
                                             arena->regions[i % 2]->lkey};
        size -= length;
    }
    return message;
}

// Enough rounds, of uneven counts, for the ring of extra pieces to wrap inside a request.
static void many_pieces(const struct test *test) {
    bool is_send = test->opcode == IBV_WR_SEND, is_read = test->opcode == IBV_WR_RDMA_READ;
    struct end end = {.type = IBV_QPT_RC, .pieces = MOST_PIECES, .uses_srq = test->uses_srq};
    struct arena arena = create_arena(MOST_PIECES * STRIDE, ALL_ACCESS);
    connect_to_peer(&end);
    for (unsigned round = 0; round < 3 * QUEUE_DEPTH; round++) {
        trying("round %u", round);
        size_t size = 5000 + 37 * round;
        int count = round % 3 ? MOST_PIECES : MOST_PIECES - 1 - round % 29;
        struct message message = is_requester || is_send ? in_pieces(&arena, size, count)
                                                         : lay_out(&arena, size, UNALIGNED, 0);
        if (is_requester != is_read)
            fill(&message, round);
        struct target target = {0};
        if (is_requester) {
            hear(&target, sizeof target);
            post_send(&end, request_for(test->opcode, round, &message, target));
        } else {
            if (is_send)
                post_receive(&end, round, message.pieces, message.count);
            else
                target = target_of(&message);
            tell(&target, sizeof target);
        }
        if (is_requester || is_send)
            completion(&end, round, IBV_WC_SUCCESS);
        meet();
        verify(&message, round);
    }
    destroy_end(&end);
    destroy_arena(&arena);
}

// Memory that is real for `kept` bytes at each end. What lies between is one huge page, many times.
static uint8_t *map_hollow(size_t size, size_t kept) {
    int rights = PROT_READ | PROT_WRITE, filler = memfd_create("filler", MFD_HUGETLB);
    uint8_t *start = mmap(NULL, size, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(start != MAP_FAILED && filler >= 0 && !ftruncate(filler, HUGE_PAGE));
    uint8_t *next = start + kept + -(uintptr_t)(start + kept) % HUGE_PAGE;
    for (; next + HUGE_PAGE <= start + size - kept; next += HUGE_PAGE)
        REQUIRE(mmap(next, HUGE_PAGE, rights, MAP_SHARED | MAP_FIXED, filler, 0) == next);
    close(filler);
    return start;
}

// The requester reads both ends of a region of just so many small pages.
static void region(const struct test *test) {
    size_t size = test->length * PAGE, part = MIN(size / 2, 3 * PAGE + 5);
    size_t offsets[] = {0, size - part};
    struct end end = {.type = IBV_QPT_RC};
    connect_to_peer(&end);
    if (is_requester) {
        struct arena arena = create_arena(part, ALL_ACCESS);
        struct target target;
        hear(&target, sizeof target);
        for (size_t i = 0; i < COUNT(offsets); i++) {
            struct message message = lay_out(&arena, part, UNALIGNED, 0);
            struct target place = {target.address + offsets[i], target.rkey};
            post_send(&end, request_for(IBV_WR_RDMA_READ, i, &message, place));
            completion(&end, i, IBV_WC_SUCCESS);
            verify(&message, i);
        }
        meet();
        destroy_arena(&arena);
    } else {
        uint8_t *start = map_hollow(size, part);
        for (size_t i = 0; i < COUNT(offsets); i++)
            fill(&(struct message){part, 1, {{(uintptr_t)start + offsets[i], part}}}, i);
        // Such an address keeps the driver from using huge pages.
        uint64_t address = (uintptr_t)start + PAGE;
        struct ibv_mr *whole =
            ibv_reg_mr_iova(card.pd, start, size, address, IBV_ACCESS_REMOTE_READ);
        REQUIRE(whole);
        tell(&(struct target){address, whole->rkey}, sizeof(struct target));
        meet();
        REQUIRE(!ibv_dereg_mr(whole) && !munmap(start, size));
    }
    destroy_end(&end);
}

// A busy host can only make the event later.
static void moderation(const struct test *test) {
    struct end end = {.type = IBV_QPT_RC};
    connect_to_peer(&end);
    struct ibv_modify_cq_attr late = {IBV_CQ_ATTR_MODERATE, {.cq_count = 9, .cq_period = 4000}};
    REQUIRE(!ibv_modify_cq(end.cq, &late));
    for (unsigned round = 0; round < 20; round++) {
        REQUIRE(!ibv_req_notify_cq(end.cq, 0));
        double started = now();
        post_send(&end, request_for(test->opcode, round, &(struct message){0}, (struct target){0}));
        REQUIRE(!ibv_get_cq_event(end.channel, &end.cq, &(void *){0}));
        REQUIRE(now() - started > 0.99 * late.moderate.cq_period / 1e6);
        ibv_ack_cq_events(end.cq, 1);
        completion(&end, round, IBV_WC_SUCCESS);
    }
    meet();
    destroy_end(&end);
}

const struct test limit_tests[] = {
    {"longest-moderation", moderation, .opcode = IBV_WR_RDMA_WRITE},
    {"32-sge-send", many_pieces, .opcode = IBV_WR_SEND},
    {"32-sge-srq-send", many_pieces, .opcode = IBV_WR_SEND, .uses_srq = true},
    {"32-sge-write", many_pieces, .opcode = IBV_WR_RDMA_WRITE},
    {"32-sge-read", many_pieces, .opcode = IBV_WR_RDMA_READ},
    {"0-hop-region", region, .length = 1},
    {"1-hop-region", region, .length = TABLE},
    {"2-hop-region", region, .length = TABLE + 2},
    {"3-hop-region", region, .length = TABLE * TABLE + 2},
    {0},
};
