#include "rig.h"

#include <poll.h>

void set_up(struct rig *rig) {
    rig->requester.type = rig->responder.type = IBV_QPT_RC;
    create_end(&rig->requester);
    create_end(&rig->responder);
    ready_to_receive(&rig->requester, &rig->responder.own);
    ready_to_receive(&rig->responder, &rig->requester.own);
    ready_to_send(&rig->requester);
    if (!rig->responder_stays_in_rtr)
        ready_to_send(&rig->responder);
    size_t room = SIZE * (rig->requester.depth + 1);
    rig->near = create_arena(room, ALL_ACCESS);
    rig->far = create_arena(room, (ALL_ACCESS | IBV_ACCESS_MW_BIND) & ~rig->access_withheld);
    rig->source = lay_out(&rig->near, SIZE, ALIGNED, 0);
    rig->destination = lay_out(&rig->far, SIZE, ALIGNED, 0);
    fill(&rig->source, SEED);
}

void tear_down(struct rig *rig) {
    destroy_end(&rig->requester);
    destroy_end(&rig->responder);
    destroy_arena(&rig->near);
    destroy_arena(&rig->far);
}

struct ibv_send_wr work(struct rig *rig, enum ibv_wr_opcode opcode, uint64_t id) {
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        rig->source.pieces[0].length = sizeof(uint64_t);
    return request_for(opcode, id, &rig->source, target_of(&rig->destination));
}

void attempt(struct rig *rig, enum ibv_wr_opcode opcode, enum ibv_wc_status status) {
    post_send(&rig->requester, work(rig, opcode, FIRST));
    completion(&rig->requester, FIRST, status);
}

void offer_destination(struct rig *rig, uint64_t id) {
    post_receive(&rig->responder, id, rig->destination.pieces, 1);
}

void deliver(struct rig *rig) {
    attempt(rig, IBV_WR_SEND, IBV_WC_SUCCESS);
    completion(&rig->responder, FIRST, IBV_WC_SUCCESS);
    verify(&rig->destination, SEED);
}

bool is_readable(int fd, int seconds) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, seconds * 1000) == 1;
}

void await_event(enum ibv_event_type type, const void *subject) {
    struct ibv_async_event event;
    do {
        if (!is_readable(card.context->async_fd, PATIENCE))
            FAIL("the event '%s' never came", ibv_event_type_str(type));
        REQUIRE(!ibv_get_async_event(card.context, &event));
        ibv_ack_async_event(&event);
    } while (event.event_type != type || (void *)event.element.qp != subject);
}

enum ibv_qp_state state_of(struct end *end) {
    struct ibv_qp_attr attributes;
    REQUIRE(!ibv_query_qp(end->qp, &attributes, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
    return attributes.qp_state;
}

void force_state(struct end *end, enum ibv_qp_state state) {
    REQUIRE(!ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}
