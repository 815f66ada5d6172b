#include "check.h"

#include <netdb.h>

#define RESOLVE_MS (PATIENCE * 1000)

const char *listening_address;

// With no channel, each call on it waits for its event.
static struct rdma_cm_id *new_id(struct rdma_event_channel *channel) {
    struct rdma_cm_id *id;
    REQUIRE(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    return id;
}

static struct rdma_cm_id *listener(void) {
    static struct rdma_cm_id *id;
    if (!id) {
        struct addrinfo *found, hints = {.ai_flags = AI_NUMERICHOST};
        REQUIRE(!getaddrinfo(listening_address, NULL, &hints, &found));
        // siw can miss the first FPDU, and then says that it is connected only after the next.
        id = new_id(rdma_create_event_channel());
        REQUIRE(!rdma_bind_addr(id, found->ai_addr));
        REQUIRE(!rdma_listen(id, 1));
        freeaddrinfo(found);
    }
    return id;
}

static struct rdma_cm_id *next_request(void) {
    struct rdma_cm_id *id = NULL;
    while (!id) {
        struct rdma_cm_event *event;
        REQUIRE(!rdma_get_cm_event(listener()->channel, &event));
        if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
            id = event->id;
        rdma_ack_cm_event(event);
    }
    return id;
}

void connect_by_manager(struct end *end) {
    struct rdma_conn_param parameters = {
        .qp_num = end->qp->qp_num,
        .responder_resources = READS_IN_FLIGHT,
        .initiator_depth = READS_IN_FLIGHT,
    };
    struct sockaddr_storage address;
    if (is_requester) {
        hear(&address, sizeof address);
        end->id = new_id(NULL);
        REQUIRE(!rdma_resolve_addr(end->id, NULL, (struct sockaddr *)&address, RESOLVE_MS));
        REQUIRE(!rdma_resolve_route(end->id, RESOLVE_MS));
        REQUIRE(!rdma_connect(end->id, &parameters));
    } else {
        tell(&listener()->route.addr.src_storage, sizeof address);
        end->id = next_request();
        REQUIRE(!rdma_accept(end->id, &parameters));
    }
    meet();
}
