// Error statuses, events and windows, between two queue pairs of one process.
#include "rig.h"

static void bad_lkey(const struct test *test) {
    struct rig rig = {0};
    set_up(&rig);
    offer_destination(&rig, FIRST);
    rig.source.pieces[0].lkey = SPOILED(rig.source.pieces[0].lkey);
    attempt(&rig, test->opcode, IBV_WC_LOC_PROT_ERR);
    REQUIRE_EQUAL(state_of(&rig.requester), IBV_QPS_ERR);
    verify(&rig.source, SEED);
    verify_blank(&rig.destination);
    tear_down(&rig);
}

static void bad_receive_lkey(const struct test *) {
    struct rig rig = {0};
    set_up(&rig);
    rig.destination.pieces[0].lkey = SPOILED(rig.destination.pieces[0].lkey);
    offer_destination(&rig, FIRST);
    attempt(&rig, IBV_WR_SEND, IBV_WC_REM_OP_ERR);
    completion(&rig.responder, FIRST, IBV_WC_LOC_PROT_ERR);
    verify_blank(&rig.destination);
    tear_down(&rig);
}

static void short_receive(const struct test *) {
    struct rig rig = {0};
    set_up(&rig);
    rig.destination = lay_out(&rig.far, SIZE - 1, ALIGNED, 0);
    offer_destination(&rig, FIRST);
    attempt(&rig, IBV_WR_SEND, IBV_WC_REM_INV_REQ_ERR);
    completion(&rig.responder, FIRST, IBV_WC_LOC_LEN_ERR);
    verify_guards(&rig.destination);
    tear_down(&rig);
}

static void require_access_error(struct rig *rig, enum ibv_wr_opcode opcode) {
    attempt(rig, opcode, IBV_WC_REM_ACCESS_ERR);
    await_event(IBV_EVENT_QP_ACCESS_ERR, rig->responder.qp);
    REQUIRE_EQUAL(state_of(&rig->requester), IBV_QPS_ERR);
    REQUIRE_EQUAL(state_of(&rig->responder), IBV_QPS_ERR);
    verify_blank(&rig->destination);
}

static void bad_rkey(const struct test *test) {
    struct rig rig = {0};
    set_up(&rig);
    rig.destination.rkey = SPOILED(rig.destination.rkey);
    require_access_error(&rig, test->opcode);
    tear_down(&rig);
}

static void missing_right(const struct test *test) {
    int right = test->opcode == IBV_WR_RDMA_WRITE  ? IBV_ACCESS_REMOTE_WRITE
                : test->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
                                                   : IBV_ACCESS_REMOTE_ATOMIC;
    struct rig rig = {.access_withheld = right};
    set_up(&rig);
    require_access_error(&rig, test->opcode);
    tear_down(&rig);
}

static void out_of_bounds(const struct test *test) {
    struct rig rig = {0};
    set_up(&rig);
    struct ibv_mr *region =
        ibv_reg_mr(card.pd, bytes_of(rig.destination.pieces), SIZE - 1, ALL_ACCESS);
    REQUIRE(region);
    rig.destination.rkey = region->rkey;
    require_access_error(&rig, test->opcode);
    REQUIRE(!ibv_dereg_mr(region));
    tear_down(&rig);
}

static void misaligned_atomic(const struct test *) {
    struct rig rig = {0};
    set_up(&rig);
    rig.destination = lay_out(&rig.far, SIZE, UNALIGNED, 0);
    attempt(&rig, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_REM_INV_REQ_ERR);
    verify_blank(&rig.destination);
    tear_down(&rig);
}

static void rnr_retries_exceeded(const struct test *) {
    struct rig rig = {.requester.fails_on_rnr = true};
    set_up(&rig);
    attempt(&rig, IBV_WR_SEND, IBV_WC_RNR_RETRY_EXC_ERR);
    REQUIRE_EQUAL(state_of(&rig.responder), IBV_QPS_RTS);
    tear_down(&rig);
}

static void late_receive(const struct test *) {
    struct rig rig = {0};
    set_up(&rig);
    post_send(&rig.requester, work(&rig, IBV_WR_SEND, FIRST));
    // Long enough for many more refusals than any finite retry count allows.
    for (double end = now() + 0.3; now() < end;)
        require_no_completion(&rig.requester);
    offer_destination(&rig, FIRST);
    completion(&rig.requester, FIRST, IBV_WC_SUCCESS);
    completion(&rig.responder, FIRST, IBV_WC_SUCCESS);
    verify(&rig.destination, SEED);
    tear_down(&rig);
}

static void retries_exceeded(const struct test *) {
    struct rig rig = {0};
    set_up(&rig);
    force_state(&rig.responder, IBV_QPS_RESET);
    post_send(&rig.requester, work(&rig, IBV_WR_RDMA_WRITE, FIRST));
    post_send(&rig.requester, work(&rig, IBV_WR_RDMA_WRITE, SECOND));
    completion(&rig.requester, FIRST, IBV_WC_RETRY_EXC_ERR);
    completion(&rig.requester, SECOND, IBV_WC_WR_FLUSH_ERR);
    verify_blank(&rig.destination);
    tear_down(&rig);
}

static void flush_sends(const struct test *) {
    struct rig rig = {0};
    set_up(&rig);
    // With no receive posted, both stay in the queue. A flush reports even an unsignalled one.
    struct ibv_send_wr unsignalled = work(&rig, IBV_WR_SEND, SECOND);
    unsignalled.send_flags = 0;
    post_send(&rig.requester, work(&rig, IBV_WR_SEND, FIRST));
    post_send(&rig.requester, unsignalled);
    force_state(&rig.requester, IBV_QPS_ERR);
    completion(&rig.requester, FIRST, IBV_WC_WR_FLUSH_ERR);
    completion(&rig.requester, SECOND, IBV_WC_WR_FLUSH_ERR);
    post_send(&rig.requester, work(&rig, IBV_WR_SEND, THIRD));
    completion(&rig.requester, THIRD, IBV_WC_WR_FLUSH_ERR);
    require_no_completion(&rig.requester);
    tear_down(&rig);
}

static void flush_receives(const struct test *) {
    struct rig rig = {0};
    set_up(&rig);
    offer_destination(&rig, FIRST);
    offer_destination(&rig, SECOND);
    force_state(&rig.responder, IBV_QPS_ERR);
    completion(&rig.responder, FIRST, IBV_WC_WR_FLUSH_ERR);
    completion(&rig.responder, SECOND, IBV_WC_WR_FLUSH_ERR);
    offer_destination(&rig, THIRD);
    completion(&rig.responder, THIRD, IBV_WC_WR_FLUSH_ERR);
    require_no_completion(&rig.responder);
    tear_down(&rig);
}

static void cq_overrun(const struct test *) {
    // Some cards have no CQ of fewer than 64 entries.
    enum { LENGTH = 256 };
    struct rig rig = {.requester = {.cq_entries = 4, .depth = LENGTH}};
    set_up(&rig);
    REQUIRE(rig.requester.cq->cqe < LENGTH / 2);
    struct ibv_send_wr chain[LENGTH];
    for (size_t i = 0; i < LENGTH; i++) {
        chain[i] = work(&rig, IBV_WR_RDMA_WRITE, i);
        chain[i].next = i + 1 < LENGTH ? &chain[i + 1] : NULL;
    }
    post_send(&rig.requester, chain[0]);
    await_event(IBV_EVENT_CQ_ERR, rig.requester.cq);
    tear_down(&rig);
}

static uint32_t limit_of(struct ibv_srq *srq) {
    struct ibv_srq_attr attributes;
    REQUIRE(!ibv_query_srq(srq, &attributes));
    return attributes.srq_limit;
}

static void srq_limit(const struct test *) {
    enum { POSTED = 8, LIMIT = 4 };
    struct rig rig = {.responder.uses_srq = true};
    set_up(&rig);
    struct ibv_srq *srq = rig.responder.srq;
    for (int i = 0; i < POSTED; i++)
        offer_destination(&rig, FIRST);
    REQUIRE(!ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = LIMIT}, IBV_SRQ_LIMIT));
    for (int left = POSTED; left > LIMIT; left--)
        deliver(&rig);
    REQUIRE_EQUAL(limit_of(srq), LIMIT);
    REQUIRE(!is_readable(card.context->async_fd, 0));
    deliver(&rig);
    await_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
    REQUIRE_EQUAL(limit_of(srq), 0);
    tear_down(&rig);
}

static void last_wqe_reached(const struct test *) {
    struct rig rig = {.responder.uses_srq = true};
    set_up(&rig);
    offer_destination(&rig, FIRST);
    force_state(&rig.responder, IBV_QPS_ERR);
    await_event(IBV_EVENT_QP_LAST_WQE_REACHED, rig.responder.qp);
    // The receive belongs to the shared queue, so it is not flushed.
    require_no_completion(&rig.responder);
    tear_down(&rig);
}

static void communication_established(const struct test *) {
    struct rig rig = {.responder_stays_in_rtr = true};
    set_up(&rig);
    offer_destination(&rig, FIRST);
    deliver(&rig);
    await_event(IBV_EVENT_COMM_EST, rig.responder.qp);
    tear_down(&rig);
}

static void await_notification(struct end *end) {
    struct ibv_cq *cq;
    REQUIRE(is_readable(end->channel->fd, PATIENCE));
    REQUIRE(!ibv_get_cq_event(end->channel, &cq, &(void *){NULL}));
    REQUIRE(cq == end->cq);
    ibv_ack_cq_events(cq, 1);
}

static void solicited_only(const struct test *) {
    struct rig rig = {0};
    set_up(&rig);
    for (uint64_t id = FIRST; id <= THIRD; id++)
        offer_destination(&rig, id);
    REQUIRE(!ibv_req_notify_cq(rig.responder.cq, true));
    deliver(&rig);
    REQUIRE(!is_readable(rig.responder.channel->fd, 1));

    trying("a solicited send");
    struct ibv_send_wr solicited = work(&rig, IBV_WR_SEND, SECOND);
    solicited.send_flags |= IBV_SEND_SOLICITED;
    post_send(&rig.requester, solicited);
    await_notification(&rig.responder);
    completion(&rig.responder, SECOND, IBV_WC_SUCCESS);

    trying("an error, which counts as solicited");
    REQUIRE(!ibv_req_notify_cq(rig.responder.cq, true));
    force_state(&rig.responder, IBV_QPS_ERR);
    await_notification(&rig.responder);
    completion(&rig.responder, THIRD, IBV_WC_WR_FLUSH_ERR);
    tear_down(&rig);
}

// Returns the key of a window over the destination, after a write through it.
static uint32_t bind_window(struct rig *rig, struct ibv_mw *window) {
    struct ibv_mw_bind_info range = {rig->far.regions[0], rig->destination.pieces[0].addr, SIZE,
                                     IBV_ACCESS_REMOTE_WRITE};
    uint32_t key = ibv_inc_rkey(window->rkey);
    if (window->type == IBV_MW_TYPE_1) {
        struct ibv_mw_bind bind = {FIRST, IBV_SEND_SIGNALED, range};
        REQUIRE(!ibv_bind_mw(rig->responder.qp, window, &bind));
        key = window->rkey;
    } else {
        post_send(&rig->responder, (struct ibv_send_wr){.wr_id = FIRST,
                                                        .opcode = IBV_WR_BIND_MW,
                                                        .send_flags = IBV_SEND_SIGNALED,
                                                        .bind_mw = {window, key, range}});
    }
    REQUIRE_EQUAL(completion(&rig->responder, FIRST, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
    rig->destination.rkey = key;
    attempt(rig, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
    verify(&rig->destination, SEED);
    return key;
}

// The test's opcode takes the window's first key away, after which that key must open nothing.
static void window(const struct test *test) {
    struct rig rig = {.access_withheld = IBV_ACCESS_REMOTE_WRITE};
    set_up(&rig);
    bool rebinds = test->opcode == IBV_WR_BIND_MW;
    struct ibv_mw *window = ibv_alloc_mw(card.pd, rebinds ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2);
    REQUIRE(window);
    uint32_t key = bind_window(&rig, window);

    struct ibv_send_wr invalidate = {.wr_id = SECOND,
                                     .opcode = test->opcode,
                                     .send_flags = IBV_SEND_SIGNALED,
                                     .invalidate_rkey = key};
    if (rebinds) {
        REQUIRE(bind_window(&rig, window) != key);
    } else if (test->opcode == IBV_WR_LOCAL_INV) {
        post_send(&rig.responder, invalidate);
        REQUIRE_EQUAL(completion(&rig.responder, SECOND, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);
    } else {
        offer_destination(&rig, SECOND);
        post_send(&rig.requester, invalidate);
        completion(&rig.requester, SECOND, IBV_WC_SUCCESS);
        struct ibv_wc done = completion(&rig.responder, SECOND, IBV_WC_SUCCESS);
        REQUIRE(done.wc_flags & IBV_WC_WITH_INV);
        REQUIRE_EQUAL(done.invalidated_rkey, key);
    }

    rig.destination = lay_out(&rig.far, SIZE, ALIGNED, 0);
    rig.destination.rkey = key;
    require_access_error(&rig, IBV_WR_RDMA_WRITE);
    REQUIRE(!ibv_dealloc_mw(window));
    tear_down(&rig);
}

const struct test error_tests[] = {
    {"bad-lkey-send", bad_lkey, .opcode = IBV_WR_SEND},
    {"bad-lkey-read", bad_lkey, .opcode = IBV_WR_RDMA_READ},
    {"bad-lkey-receive", bad_receive_lkey},
    {"short-receive", short_receive},
    {"bad-rkey-write", bad_rkey, .opcode = IBV_WR_RDMA_WRITE},
    {"bad-rkey-read", bad_rkey, .opcode = IBV_WR_RDMA_READ},
    {"bad-rkey-atomic", bad_rkey, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD},
    {"no-right-to-write", missing_right, .opcode = IBV_WR_RDMA_WRITE},
    {"no-right-to-read", missing_right, .opcode = IBV_WR_RDMA_READ},
    {"no-right-to-add", missing_right, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD},
    {"write-out-of-bounds", out_of_bounds, .opcode = IBV_WR_RDMA_WRITE},
    {"read-out-of-bounds", out_of_bounds, .opcode = IBV_WR_RDMA_READ},
    {"misaligned-atomic", misaligned_atomic},
    {"rnr-retries-exceeded", rnr_retries_exceeded},
    {"late-receive", late_receive},
    {"retries-exceeded", retries_exceeded},
    {"flush-sends", flush_sends},
    {"flush-receives", flush_receives},
    {"cq-overrun", cq_overrun},
    {"srq-limit", srq_limit},
    {"last-wqe-reached", last_wqe_reached},
    {"communication-established", communication_established},
    {"solicited-only", solicited_only},
    {"window-rebind", window, .opcode = IBV_WR_BIND_MW},
    {"window-local-invalidate", window, .opcode = IBV_WR_LOCAL_INV},
    {"window-send-with-invalidate", window, .opcode = IBV_WR_SEND_WITH_INV},
    {0},
};
