#include "check.h"

#include <inttypes.h>
#include <sched.h>

#define PORT 1
// 4.096 us times 2 to this power: 0.27 s.
#define ACK_TIMEOUT 16

struct card card;

void open_card(const char *name, int gid_index, bool is_global) {
    struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
    REQUIRE(devices);
    while (*device && strcmp(ibv_get_device_name(*device), name))
        device++;
    if (!*device)
        FAIL("there is no device %s", name);
    REQUIRE(card.context = ibv_open_device(*device));
    ibv_free_device_list(devices);
    REQUIRE(card.pd = ibv_alloc_pd(card.context));
    REQUIRE(!ibv_query_port(card.context, PORT, &card.port));
    REQUIRE(!ibv_query_gid_ex(card.context, PORT, gid_index, &card.gid, 0));
    card.is_iwarp = card.context->device->transport_type == IBV_TRANSPORT_IWARP;
    card.max_pieces = card.is_iwarp ? MAX_PIECES - 1 : MAX_PIECES;
    card.is_global = is_global || card.port.link_layer == IBV_LINK_LAYER_ETHERNET;
}

size_t mtu_bytes(enum ibv_mtu mtu) {
    return 128 << mtu;
}

struct ibv_ah_attr path_to(const struct address *address) {
    return (struct ibv_ah_attr){
        .port_num = PORT,
        .dlid = address->lid,
        .is_global = card.is_global || address->qpn == MULTICAST_QPN,
        .grh = {.dgid = address->gid, .sgid_index = card.gid.gid_index, .hop_limit = 64},
    };
}

static int depth_of(const struct end *end) {
    return end->depth ? end->depth : QUEUE_DEPTH;
}

// A datagram's GRH takes one more piece.
static int receive_pieces(const struct end *end) {
    return end->pieces ? end->pieces : card.max_pieces + !card.is_iwarp;
}

void create_end(struct end *end) {
    int entries = end->cq_entries ? end->cq_entries : 2 * depth_of(end);
    REQUIRE(end->channel = ibv_create_comp_channel(card.context));
    REQUIRE(end->cq = ibv_create_cq(card.context, entries, NULL, end->channel, 0));
    struct ibv_srq_init_attr srq = {.attr = {depth_of(end), receive_pieces(end)}};
    REQUIRE(!end->uses_srq || (end->srq = ibv_create_srq(card.pd, &srq)));
    create_qp(end);
}

void create_qp(struct end *end) {
    int depth = depth_of(end);
    struct ibv_qp_init_attr qp = {
        .qp_type = end->type,
        .send_cq = end->cq,
        .recv_cq = end->cq,
        .srq = end->srq,
        .cap = {.max_send_wr = depth,
                .max_send_sge = end->pieces ? end->pieces : card.max_pieces,
                .max_inline_data = card.is_iwarp ? IWARP_MAX_INLINE : MAX_INLINE,
                .max_recv_wr = end->srq ? 0 : depth,
                .max_recv_sge = end->srq ? 0 : receive_pieces(end)},
    };
    REQUIRE(end->qp = ibv_create_qp(card.pd, &qp));
    end->max_inline = MIN(qp.cap.max_inline_data, MAX_INLINE);

    struct ibv_qp_attr init = {
        .qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = QKEY, .qp_access_flags = ALL_ACCESS};
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    mask |= end->type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    REQUIRE(!ibv_modify_qp(end->qp, &init, mask));
    end->own = (struct address){
        .gid = card.gid.gid,
        .qpn = end->qp->qp_num,
        // Sequence numbers soon wrap, at a different point in each direction.
        .psn = is_requester ? 0xffffe0 : 0xfffff7,
        .lid = card.port.lid,
        .mtu = card.port.active_mtu,
    };
}

void destroy_end(struct end *end) {
    // The peer may have disconnected first.
    if (end->id)
        rdma_disconnect(end->id);
    REQUIRE(!ibv_destroy_qp(end->qp));
    REQUIRE(!end->id || !rdma_destroy_id(end->id));
    REQUIRE(!end->srq || !ibv_destroy_srq(end->srq));
    REQUIRE(!ibv_destroy_cq(end->cq));
    REQUIRE(!ibv_destroy_comp_channel(end->channel));
}

void ready_to_receive(struct end *end, const struct address *peer) {
    end->peer = *peer;
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = path_to(peer),
        .path_mtu = MIN(end->own.mtu, peer->mtu),
        .dest_qp_num = peer->qpn,
        .rq_psn = peer->psn,
        .max_dest_rd_atomic = READS_IN_FLIGHT,
        .min_rnr_timer = 12,
    };
    int mask = IBV_QP_STATE;
    if (end->type != IBV_QPT_UD)
        mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    if (end->type == IBV_QPT_RC)
        mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    REQUIRE(!ibv_modify_qp(end->qp, &attributes, mask));
}

void ready_to_send(struct end *end) {
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = end->own.psn,
        .timeout = ACK_TIMEOUT,
        .retry_cnt = 6,
        .rnr_retry = end->fails_on_rnr ? 1 : RETRY_FOREVER,
        .max_rd_atomic = READS_IN_FLIGHT,
    };
    int mask = IBV_QP_STATE | IBV_QP_SQ_PSN;
    if (end->type == IBV_QPT_RC)
        mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    REQUIRE(!ibv_modify_qp(end->qp, &attributes, mask));
}

void connect_to_peer(struct end *end) {
    struct address peer;
    create_end(end);
    if (card.is_iwarp)
        return connect_by_manager(end);
    tell(&end->own, sizeof end->own);
    hear(&peer, sizeof peer);
    ready_to_receive(end, &peer);
    ready_to_send(end);
    meet();
}

void post_send(struct end *end, struct ibv_send_wr request) {
    struct ibv_send_wr *refused;
    REQUIRE_EQUAL(ibv_post_send(end->qp, &request, &refused), 0);
}

void post_receive(struct end *end, uint64_t id, struct ibv_sge *pieces, int count) {
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = pieces, .num_sge = count}, *refused;
    // siw refuses a receive of no pieces.
    struct ibv_sge empty = {0};
    if (card.is_iwarp && !count)
        request = (struct ibv_recv_wr){.wr_id = id, .sg_list = &empty, .num_sge = 1};
    if (end->srq)
        REQUIRE_EQUAL(ibv_post_srq_recv(end->srq, &request, &refused), 0);
    else
        REQUIRE_EQUAL(ibv_post_recv(end->qp, &request, &refused), 0);
}

struct ibv_wc completion(struct end *end, uint64_t id, enum ibv_wc_status status) {
    struct ibv_wc found;
    int count;
    for (double deadline = now() + PATIENCE; !(count = ibv_poll_cq(end->cq, 1, &found));) {
        if (now() > deadline)
            FAIL("request %" PRIu64 " never completed with '%s'", id, ibv_wc_status_str(status));
        sched_yield();
    }
    REQUIRE_EQUAL(count, 1);
    if (found.wr_id != id || found.status != status)
        FAIL("request %" PRIu64 " completed with '%s', not request %" PRIu64 " with '%s'",
             found.wr_id, ibv_wc_status_str(found.status), id, ibv_wc_status_str(status));
    REQUIRE_EQUAL(found.qp_num, end->qp->qp_num);
    return found;
}

void require_no_completion(struct end *end) {
    struct ibv_wc found;
    REQUIRE_EQUAL(ibv_poll_cq(end->cq, 1, &found), 0);
}
