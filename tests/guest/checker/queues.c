// Long lists of requests, and queues that change while they are in use.
#include "rig.h"

static struct message slice(const struct message *whole, int index) {
    struct ibv_sge piece = {whole->pieces[0].addr + index * SIZE, SIZE, whole->pieces[0].lkey};
    return (struct message){.size = SIZE, .count = 1, .pieces = {piece}, .rkey = whole->rkey};
}

// Gives the source and the destination a slice for each request.
static void set_up_long(struct rig *rig, int length) {
    rig->requester.depth = rig->responder.depth = length;
    set_up(rig);
    rig->source = lay_out(&rig->near, length * SIZE, ALIGNED, 0);
    rig->destination = lay_out(&rig->far, length * SIZE, UNALIGNED, 0);
    fill(&rig->source, SEED);
}

static void send_slice(struct rig *rig, int index) {
    struct message part = slice(&rig->source, index);
    post_send(&rig->requester, request_for(IBV_WR_SEND, index, &part, (struct target){0}));
    completion(&rig->requester, index, IBV_WC_SUCCESS);
}

// One doorbell may announce fewer receives than one post holds.
static void many_receives(const struct test *test) {
    int length = test->length;
    struct rig rig = {.responder.uses_srq = test->uses_srq};
    set_up_long(&rig, length);
    struct message parts[length];
    struct ibv_recv_wr list[length], *refused;
    for (int i = 0; i < length; i++) {
        parts[i] = slice(&rig.destination, i);
        list[i] = (struct ibv_recv_wr){i, i + 1 < length ? &list[i + 1] : NULL, parts[i].pieces, 1};
    }
    REQUIRE(test->uses_srq ? !ibv_post_srq_recv(rig.responder.srq, list, &refused)
                           : !ibv_post_recv(rig.responder.qp, list, &refused));
    for (int i = 0; i < length; i++) {
        send_slice(&rig, i);
        REQUIRE_EQUAL(completion(&rig.responder, i, IBV_WC_SUCCESS).byte_len, SIZE);
    }
    require_no_completion(&rig.responder);
    verify(&rig.destination, SEED);
    tear_down(&rig);
}

static void break_chain(int length, enum ibv_wc_status error) {
    int broken = length / 2;
    trying("%s", ibv_wc_status_str(error));
    struct rig rig = {0};
    set_up_long(&rig, length);
    struct message parts[length];
    struct ibv_send_wr chain[length];
    for (int i = 0; i < length; i++) {
        struct message target = slice(&rig.destination, i);
        parts[i] = slice(&rig.source, i);
        chain[i] = request_for(IBV_WR_RDMA_WRITE, i, &parts[i], target_of(&target));
        chain[i].next = i + 1 < length ? &chain[i + 1] : NULL;
    }
    uint32_t *key =
        error == IBV_WC_LOC_PROT_ERR ? &parts[broken].pieces[0].lkey : &chain[broken].wr.rdma.rkey;
    *key = SPOILED(*key);
    post_send(&rig.requester, chain[0]);
    for (int i = 0; i < length; i++)
        completion(&rig.requester, i,
                   i < broken    ? IBV_WC_SUCCESS
                   : i == broken ? error
                                 : IBV_WC_WR_FLUSH_ERR);

    // A surplus completion would come before this one.
    post_send(&rig.requester, request_for(IBV_WR_SEND, length, &parts[0], (struct target){0}));
    completion(&rig.requester, length, IBV_WC_WR_FLUSH_ERR);
    require_no_completion(&rig.requester);
    rig.destination.pieces[0].length = broken * SIZE;
    verify(&rig.destination, SEED);
    tear_down(&rig);
}

static void broken_chain(const struct test *test) {
    break_chain(test->length, IBV_WC_LOC_PROT_ERR);
    break_chain(test->length, IBV_WC_REM_ACCESS_ERR);
}

// The responder's completion queue holds the messages from `polled` up to `sent`.
struct backlog {
    struct rig rig;
    int sent, polled;
};

static void add(struct backlog *backlog, int count) {
    for (; count > 0; count--, backlog->sent++) {
        struct message part = slice(&backlog->rig.destination, backlog->sent);
        post_receive(&backlog->rig.responder, backlog->sent, part.pieces, 1);
        send_slice(&backlog->rig, backlog->sent);
    }
}

static void drain(struct backlog *backlog) {
    for (; backlog->polled < backlog->sent; backlog->polled++)
        completion(&backlog->rig.responder, backlog->polled, IBV_WC_SUCCESS);
    require_no_completion(&backlog->rig.responder);
}

// Rings have a power of two of entries, up to 64 here. The backlog lies across a multiple of that.
static void resize_with_backlog(struct backlog *backlog, int entries) {
    trying("resizing to %d", entries);
    while (backlog->sent % 64 != 60) {
        add(backlog, 1);
        drain(backlog);
    }
    add(backlog, 10);
    struct ibv_cq *cq = backlog->rig.responder.cq;
    REQUIRE_EQUAL(ibv_resize_cq(cq, entries), 0);
    REQUIRE(cq->cqe >= entries && cq->cqe <= 4 * entries + 4);
    add(backlog, entries - 12);
    drain(backlog);
}

static void cq_resize(const struct test *test) {
    struct backlog backlog = {.rig.responder.cq_entries = 15};
    set_up_long(&backlog.rig, test->length);
    resize_with_backlog(&backlog, 63);
    resize_with_backlog(&backlog, 15);
    resize_with_backlog(&backlog, 31);
    backlog.rig.destination.pieces[0].length = backlog.sent * SIZE;
    verify(&backlog.rig.destination, SEED);
    tear_down(&backlog.rig);
}

static void sqd(const struct test *) {
    struct rig rig = {0};
    set_up(&rig);
    offer_destination(&rig, FIRST);
    deliver(&rig);
    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    REQUIRE(!ibv_modify_qp(rig.requester.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    await_event(IBV_EVENT_SQ_DRAINED, rig.requester.qp);
    REQUIRE_EQUAL(state_of(&rig.requester), IBV_QPS_SQD);

    offer_destination(&rig, SECOND);
    post_send(&rig.requester, work(&rig, IBV_WR_SEND, SECOND));
    for (double end = now() + 0.3; now() < end;)
        require_no_completion(&rig.requester);
    force_state(&rig.requester, IBV_QPS_RTS);
    completion(&rig.requester, SECOND, IBV_WC_SUCCESS);
    completion(&rig.responder, SECOND, IBV_WC_SUCCESS);
    verify(&rig.destination, SEED);
    tear_down(&rig);
}

const struct test queue_tests[] = {
    {"700-receives", many_receives, .length = 700},
    {"700-srq-receives", many_receives, .length = 700, .uses_srq = true},
    {"broken-chain", broken_chain, .length = 9},
    {"broken-chain-of-300", broken_chain, .length = 300},
    {"cq-resize", cq_resize, .length = 256},
    {"sqd", sqd},
    {0},
};
