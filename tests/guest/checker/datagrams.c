// Unreliable datagrams. The lab's wire loses none, so each must arrive.
#include "check.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <rdma/rdma_cma.h>

#define IPV4_IN_GID 12

// A queue pair, and room for one datagram.
struct mailbox {
    struct end end;
    struct arena payloads, headers;
    struct message payload, header;
};

static struct mailbox open_mailbox(const struct test *test) {
    struct mailbox box = {
        .end = {.type = IBV_QPT_UD, .uses_srq = test->uses_srq},
        .payloads = create_arena(PAGE, IBV_ACCESS_LOCAL_WRITE),
        .headers = create_arena(sizeof(struct ibv_grh), IBV_ACCESS_LOCAL_WRITE),
    };
    connect_to_peer(&box.end);
    return box;
}

static void close_mailbox(struct mailbox *box) {
    meet();
    require_no_completion(&box->end);
    destroy_end(&box->end);
    destroy_arena(&box->payloads);
    destroy_arena(&box->headers);
}

static void send_to(struct mailbox *box, const struct address *address, enum ibv_wr_opcode opcode,
                    unsigned serial, size_t size, enum layout layout) {
    struct ibv_ah_attr path = path_to(address);
    struct ibv_ah *handle = ibv_create_ah(card.pd, &path);
    REQUIRE(handle);
    struct message message = lay_out(&box->payloads, size, layout, 0);
    fill(&message, serial);
    struct ibv_send_wr work = request_for(opcode, serial, &message, (struct target){0});
    work.send_flags |= size <= box->end.max_inline && serial % 2 ? IBV_SEND_INLINE : 0;
    work.imm_data = htonl(serial);
    work.wr.ud.ah = handle;
    work.wr.ud.remote_qpn = address->qpn;
    work.wr.ud.remote_qkey = QKEY;
    post_send(&box->end, work);
    REQUIRE_EQUAL(completion(&box->end, serial, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
    REQUIRE(!ibv_destroy_ah(handle));
}

static void expect(struct mailbox *box, unsigned serial, size_t size, enum layout layout) {
    box->header = lay_out(&box->headers, sizeof(struct ibv_grh), ALIGNED, 0);
    box->payload = lay_out(&box->payloads, size, layout, 1);
    struct ibv_sge pieces[1 + MAX_PIECES] = {box->header.pieces[0]};
    memcpy(pieces + 1, box->payload.pieces, box->payload.count * sizeof *pieces);
    post_receive(&box->end, serial, pieces, 1 + box->payload.count);
}

static bool is_ipv4(const union ibv_gid *gid) {
    return IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)gid->raw);
}

static void verify_header(const struct mailbox *box, const union ibv_gid *destination) {
    const union ibv_gid *source = &box->end.peer.gid;
    const struct ibv_grh *grh = (struct ibv_grh *)bytes_of(box->header.pieces);
    if (card.gid.gid_type == IBV_GID_TYPE_ROCE_V2 && is_ipv4(source)) {
        // An IPv4 header fills the last half of the space.
        const struct iphdr *ip = (const struct iphdr *)(grh + 1) - 1;
        REQUIRE_EQUAL(ip->version, 4);
        REQUIRE(!memcmp(&ip->saddr, source->raw + IPV4_IN_GID, 4));
        REQUIRE(!memcmp(&ip->daddr, destination->raw + IPV4_IN_GID, 4));
    } else {
        REQUIRE_EQUAL(ntohl(grh->version_tclass_flow) >> 28, 6);
        REQUIRE(!memcmp(&grh->sgid, source, sizeof *source));
        REQUIRE(!memcmp(&grh->dgid, destination, sizeof *destination));
    }
    verify_guards(&box->header);
}

static struct ibv_wc collect(struct mailbox *box, unsigned serial,
                             const union ibv_gid *destination) {
    struct ibv_wc done = completion(&box->end, serial, IBV_WC_SUCCESS);
    REQUIRE_EQUAL(done.opcode, IBV_WC_RECV);
    REQUIRE_EQUAL(done.byte_len, sizeof(struct ibv_grh) + box->payload.size);
    bool is_multicast = destination != &box->end.own.gid;
    REQUIRE_EQUAL(!!(done.wc_flags & IBV_WC_GRH), card.is_global || is_multicast);
    if (done.wc_flags & IBV_WC_GRH)
        verify_header(box, destination);
    if (card.port.link_layer == IBV_LINK_LAYER_INFINIBAND)
        REQUIRE_EQUAL(done.slid, box->end.peer.lid);
    verify(&box->payload, serial);
    return done;
}

static void every_size(const struct test *test) {
    struct mailbox box = open_mailbox(test);
    size_t mtu = mtu_bytes(MIN(box.end.own.mtu, box.end.peer.mtu));
    bool has_immediate = test->opcode == IBV_WR_SEND_WITH_IMM;
    unsigned serial = 0;
    for (size_t size = 0; (size = next_size(size)) && size <= mtu;) {
        for (enum layout layout = ALIGNED; layout <= SCATTERED; layout++, serial++) {
            trying("%zu bytes, %s", size, layout_names[layout]);
            if (is_requester) {
                hear(&(char){0}, 1);
                send_to(&box, &box.end.peer, test->opcode, serial, size, layout);
                tell("", 1);
                continue;
            }
            expect(&box, serial, size, layout);
            meet();
            struct ibv_wc done = collect(&box, serial, &box.end.own.gid);
            REQUIRE_EQUAL(done.src_qp, box.end.peer.qpn);
            REQUIRE_EQUAL(!!(done.wc_flags & IBV_WC_WITH_IMM), has_immediate);
            if (has_immediate)
                REQUIRE_EQUAL(ntohl(done.imm_data), serial);
        }
    }
    close_mailbox(&box);
}

#define IPV4_GROUP "233.252.0.1"

// The port must listen to the group's MAC address, which a socket arranges while it is open.
static struct address join_on_ethernet(void) {
    struct address address = {.qpn = MULTICAST_QPN};
    union ibv_gid *group = &address.gid;
    inet_pton(AF_INET6, is_ipv4(&card.gid.gid) ? "::ffff:" IPV4_GROUP : "ff0e::db8:0:1", group);
    int fd = socket(is_ipv4(group) ? AF_INET : AF_INET6, SOCK_DGRAM, 0);
    if (is_ipv4(group)) {
        struct ip_mreqn join = {.imr_ifindex = card.gid.ndev_ifindex};
        memcpy(&join.imr_multiaddr, group->raw + IPV4_IN_GID, 4);
        REQUIRE(!setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &join, sizeof join));
    } else {
        struct ipv6_mreq join = {.ipv6mr_interface = card.gid.ndev_ifindex};
        memcpy(&join.ipv6mr_multiaddr, group->raw, sizeof *group);
        REQUIRE(!setsockopt(fd, IPPROTO_IPV6, IPV6_JOIN_GROUP, &join, sizeof join));
    }
    return address;
}

// The subnet administrator gives the group its LID. The membership lasts as long as the process.
static struct address join_on_infiniband(void) {
    struct sockaddr_in own = {.sin_family = AF_INET}, group = own;
    const char *own_address = getenv("VRNIC_ADDR");
    REQUIRE(own_address && inet_pton(AF_INET, own_address, &own.sin_addr) == 1);
    inet_pton(AF_INET, IPV4_GROUP, &group.sin_addr);
    struct rdma_cm_id *id;
    REQUIRE(!rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP));
    REQUIRE(!rdma_bind_addr(id, (struct sockaddr *)&own));
    REQUIRE(!rdma_join_multicast(id, (struct sockaddr *)&group, NULL));
    REQUIRE_EQUAL(id->event->event, RDMA_CM_EVENT_MULTICAST_JOIN);
    const struct ibv_ah_attr *path = &id->event->param.ud.ah_attr;
    return (struct address){.gid = path->grh.dgid, .lid = path->dlid, .qpn = MULTICAST_QPN};
}

// Two members get a datagram. Then one leaves, and gets the unicast that follows the next instead.
static void multicast(const struct test *test) {
    enum { TO_BOTH = 1, TO_ONE, UNICAST, SIZE = 999 };
    bool is_ethernet = card.port.link_layer == IBV_LINK_LAYER_ETHERNET;
    struct address group = is_ethernet ? join_on_ethernet() : join_on_infiniband();
    struct mailbox stayer = open_mailbox(test), leaver = open_mailbox(test);

    if (is_requester) {
        meet();
        send_to(&stayer, &group, IBV_WR_SEND, TO_BOTH, SIZE, UNALIGNED);
        meet();
        send_to(&stayer, &group, IBV_WR_SEND, TO_ONE, SIZE, UNALIGNED);
        send_to(&stayer, &leaver.end.peer, IBV_WR_SEND, UNICAST, SIZE, UNALIGNED);
    } else {
        REQUIRE(!ibv_attach_mcast(stayer.end.qp, &group.gid, group.lid));
        REQUIRE(!ibv_attach_mcast(leaver.end.qp, &group.gid, group.lid));
        expect(&stayer, TO_BOTH, SIZE, SCATTERED);
        expect(&leaver, TO_BOTH, SIZE, ALIGNED);
        meet();
        collect(&stayer, TO_BOTH, &group.gid);
        collect(&leaver, TO_BOTH, &group.gid);

        trying("after one member left");
        REQUIRE(!ibv_detach_mcast(leaver.end.qp, &group.gid, group.lid));
        expect(&stayer, TO_ONE, SIZE, SCATTERED);
        expect(&leaver, UNICAST, SIZE, ALIGNED);
        meet();
        collect(&stayer, TO_ONE, &group.gid);
        collect(&leaver, UNICAST, &leaver.end.own.gid);
        REQUIRE(!ibv_detach_mcast(stayer.end.qp, &group.gid, group.lid));
    }
    close_mailbox(&stayer);
    close_mailbox(&leaver);
}

const struct test datagram_tests[] = {
    {"ud-send", every_size, IBV_QPT_UD, IBV_WR_SEND},
    {"ud-send-immediate", every_size, IBV_QPT_UD, IBV_WR_SEND_WITH_IMM},
    {"ud-srq-send", every_size, IBV_QPT_UD, IBV_WR_SEND, .uses_srq = true},
    {"ud-multicast", multicast},
    {0},
};
