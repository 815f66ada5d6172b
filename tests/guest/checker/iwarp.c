// What is particular to iWARP: errors that end in a Terminate, and connections that come and go.
#include "check.h"

#define SIZE 5000
#define AT_ONCE 100
#define IN_A_ROW 200

enum { WATCHER = 1, DATA, BIND };

static struct end open_end(void) {
    struct end end = {.type = IBV_QPT_RC, .depth = 8};
    connect_to_peer(&end);
    return end;
}

// The requester gets the responder's target.
static struct target share(struct target target) {
    if (is_requester)
        hear(&target, sizeof target);
    else
        tell(&target, sizeof target);
    return target;
}

// Its receive is flushed once the connection has ended. A write or a send may complete before that.
static void await_end(struct end *end, enum ibv_wc_status status) {
    struct ibv_wc found = {0};
    for (double deadline = now() + PATIENCE; found.wr_id != WATCHER;) {
        REQUIRE(now() < deadline);
        REQUIRE(ibv_poll_cq(end->cq, 1, &found) >= 0);
    }
    // After a Terminate, i40iw flushes with a major code that the provider does not know.
    bool is_i40iw = !strncmp(ibv_get_device_name(end->qp->context->device), "i40iw", 5);
    REQUIRE_EQUAL(found.status, is_i40iw && found.vendor_err >> 16 == 0x8000 ? IBV_WC_GENERAL_ERR : status);
}

enum mistake { BAD_KEY, OUTSIDE, FORBIDDEN, TOO_LONG, NO_BUFFER };

static void terminates(const struct test *test) {
    enum mistake mistake = test->length;
    bool forbids = !is_requester && mistake == FORBIDDEN;
    struct arena arena = create_arena(SIZE, forbids ? IBV_ACCESS_LOCAL_WRITE : ALL_ACCESS);
    bool is_short = !is_requester && mistake == TOO_LONG;
    struct message message = lay_out(&arena, is_short ? 100 : SIZE, ALIGNED, 0);
    struct end end = open_end();
    bool watches = is_requester || mistake != NO_BUFFER;
    if (watches)
        post_receive(&end, WATCHER, message.pieces, 1);

    struct target target = share(target_of(&message));
    if (is_requester) {
        target.rkey ^= mistake == BAD_KEY;
        target.address += mistake == OUTSIDE ? arena.size : 0;
        if (test->opcode != IBV_WR_RDMA_READ)
            fill(&message, 1);
        post_send(&end, request_for(test->opcode, DATA, &message, target));
    }
    if (watches)
        await_end(&end, is_short ? IBV_WC_LOC_LEN_ERR : IBV_WC_WR_FLUSH_ERR);
    meet();
    if (!is_requester || test->opcode == IBV_WR_RDMA_READ)
        verify_blank(&message);
    destroy_end(&end);
    destroy_arena(&arena);
}

static void bind_window(struct end *end, struct ibv_mw *window, struct ibv_mw_bind_info range) {
    struct ibv_mw_bind bind = {.wr_id = BIND, .send_flags = IBV_SEND_SIGNALED, .bind_info = range};
    REQUIRE(!ibv_bind_mw(end->qp, window, &bind));
    completion(end, BIND, IBV_WC_SUCCESS);
}

// The requester writes through the responder's window, and again once that is bound to less.
static void window(const struct test *test) {
    struct arena arena = create_arena(SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    struct message message = lay_out(&arena, SIZE, ALIGNED, 0);
    struct end end = open_end();
    struct ibv_mw *window = ibv_alloc_mw(card.pd, IBV_MW_TYPE_1);
    REQUIRE(window);
    post_receive(&end, WATCHER, NULL, 0);
    for (unsigned round = 1; round <= 2; round++) {
        struct target target = target_of(&message);
        struct ibv_mw_bind_info range = {arena.regions[0], target.address, round == 1 ? SIZE : 100,
                                         IBV_ACCESS_REMOTE_WRITE};
        if (!is_requester)
            bind_window(&end, window, range);
        target = share((struct target){target.address, window->rkey});
        if (is_requester) {
            fill(&message, round);
            post_send(&end, request_for(test->opcode, DATA, &message, target));
            completion(&end, DATA, IBV_WC_SUCCESS);
        }
        meet();
    }
    await_end(&end, IBV_WC_WR_FLUSH_ERR);
    verify(&message, is_requester ? 2 : 1);
    destroy_end(&end);
    REQUIRE(!ibv_dealloc_mw(window));
    destroy_arena(&arena);
}

static void carry_one(struct end *end, const struct arena *arena, unsigned seed) {
    struct message message = lay_out(arena, SIZE, ALIGNED, 0);
    if (is_requester)
        fill(&message, seed);
    else
        post_receive(end, DATA, message.pieces, 1);
    meet();
    if (is_requester)
        post_send(end, request_for(IBV_WR_SEND, DATA, &message, (struct target){0}));
    completion(end, DATA, IBV_WC_SUCCESS);
    verify(&message, seed);
    meet();
}

// The test's length is how many are open at once.
static void connections(const struct test *test) {
    struct arena arena = create_arena(SIZE, ALL_ACCESS);
    static struct end ends[AT_ONCE];
    int rounds = test->length == 1 ? IN_A_ROW : 1;
    for (int round = 0; round < rounds; round++) {
        trying("round %d", round);
        for (int i = 0; i < test->length; i++)
            ends[i] = open_end();
        for (int i = 0; i < test->length; i++)
            carry_one(&ends[i], &arena, round + i);
        for (int i = 0; i < test->length; i++)
            destroy_end(&ends[i]);
    }
    destroy_arena(&arena);
}

const struct test iwarp_tests[] = {
    {"iwarp-bad-key", terminates, .opcode = IBV_WR_RDMA_WRITE, .length = BAD_KEY},
    {"iwarp-outside", terminates, .opcode = IBV_WR_RDMA_WRITE, .length = OUTSIDE},
    {"iwarp-forbidden-write", terminates, .opcode = IBV_WR_RDMA_WRITE, .length = FORBIDDEN},
    {"iwarp-forbidden-read", terminates, .opcode = IBV_WR_RDMA_READ, .length = FORBIDDEN},
    {"iwarp-too-long", terminates, .opcode = IBV_WR_SEND, .length = TOO_LONG},
    {"iwarp-no-buffer", terminates, .opcode = IBV_WR_SEND, .length = NO_BUFFER},
    {"iwarp-window", window, .opcode = IBV_WR_RDMA_WRITE},
    {"iwarp-at-once", connections, .length = AT_ONCE},
    {"iwarp-in-a-row", connections, .length = 1},
    {0},
};
