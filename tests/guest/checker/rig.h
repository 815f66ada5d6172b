// Two connected queue pairs in one process.
#pragma once

#include "check.h"

// Too long to travel inside a request or a completion, where no key is checked.
#define SIZE 1024
#define SEED 5
// A key with another tag: the low byte of every key is one.
#define SPOILED(key) ((key) ^ 0x5a)

enum { FIRST = 1, SECOND, THIRD };

// The source holds a message, and the destination is blank.
struct rig {
    struct end requester, responder;
    struct arena near, far;
    struct message source, destination;
    int access_withheld;
    bool responder_stays_in_rtr;
};

void set_up(struct rig *rig);
void tear_down(struct rig *rig);
struct ibv_send_wr work(struct rig *rig, enum ibv_wr_opcode opcode, uint64_t id);
void attempt(struct rig *rig, enum ibv_wr_opcode opcode, enum ibv_wc_status status);
void offer_destination(struct rig *rig, uint64_t id);
void deliver(struct rig *rig);
bool is_readable(int fd, int seconds);
// Waits for an event about the given queue pair, completion queue or shared receive queue.
void await_event(enum ibv_event_type type, const void *subject);
enum ibv_qp_state state_of(struct end *end);
void force_state(struct end *end, enum ibv_qp_state state);
