// Atomic operations on one word of the responder.
#include "check.h"

#define FIRST_VALUE UINT64_C(0x01234567fffffffe)

// Both sides work out what the word must hold.
struct operation {
    uint64_t compare_add, swap, before, after;
};

static struct operation plan(enum ibv_wr_opcode opcode, unsigned step, uint64_t value) {
    uint64_t operand = UINT64_C(0x9e3779b97f4a7c15) * step + 3;
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        return (struct operation){operand, 0, value, value + operand};
    // Every other comparison is wrong in one bit.
    uint64_t error = (uint64_t)(step % 2) << step % 64;
    return (struct operation){value ^ error, operand, value, error ? value : operand};
}

static void request(const struct test *test, struct end *end, struct arena *arena,
                    const struct operation *operations) {
    struct target target;
    hear(&target, sizeof target);
    struct message results = lay_out(arena, QUEUE_DEPTH * sizeof(uint64_t), ALIGNED, 0);
    uint64_t *returned = (uint64_t *)bytes_of(results.pieces);
    for (unsigned step = 0; step < QUEUE_DEPTH; step++) {
        struct ibv_sge piece = {(uintptr_t)&returned[step], 8, results.pieces[0].lkey};
        struct message result = {.size = 8, .count = 1, .pieces = {piece}};
        struct ibv_send_wr work = request_for(test->opcode, step, &result, target);
        work.wr.atomic.compare_add = operations[step].compare_add;
        work.wr.atomic.swap = operations[step].swap;
        post_send(end, work);
    }
    bool adds = test->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    for (unsigned step = 0; step < QUEUE_DEPTH; step++) {
        trying("step %u", step);
        struct ibv_wc done = completion(end, step, IBV_WC_SUCCESS);
        REQUIRE_EQUAL(done.opcode, adds ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP);
        REQUIRE_EQUAL(returned[step], operations[step].before);
    }
    verify_guards(&results);
    meet();
}

static void respond(struct arena *arena, uint64_t last_value) {
    struct message message = lay_out(arena, sizeof(uint64_t), ALIGNED, 0);
    uint64_t *word = (uint64_t *)bytes_of(message.pieces);
    *word = FIRST_VALUE;
    struct target target = target_of(&message);
    tell(&target, sizeof target);
    meet();
    REQUIRE_EQUAL(*word, last_value);
    verify_guards(&message);
}

static void atomics(const struct test *test) {
    struct operation operations[QUEUE_DEPTH];
    uint64_t value = FIRST_VALUE;
    for (unsigned step = 0; step < QUEUE_DEPTH; step++) {
        operations[step] = plan(test->opcode, step, value);
        value = operations[step].after;
    }

    struct arena arena = create_arena(PAGE, ALL_ACCESS);
    struct end end = {.type = test->type};
    connect_to_peer(&end);
    if (is_requester)
        request(test, &end, &arena, operations);
    else
        respond(&arena, value);
    destroy_end(&end);
    destroy_arena(&arena);
}

const struct test atomic_tests[] = {
    {"rc-fetch-add", atomics, IBV_QPT_RC, IBV_WR_ATOMIC_FETCH_AND_ADD},
    {"rc-compare-swap", atomics, IBV_QPT_RC, IBV_WR_ATOMIC_CMP_AND_SWP},
    {0},
};
