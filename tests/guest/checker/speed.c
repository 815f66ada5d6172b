// Samples for `./dev bench`. Each prints "timing", and then "measured SECONDS COUNT": the time for
// one operation, and how many it ran. It checks what the last message left in memory.
#include "check.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

// The queues of iWARP cards are short.
#define RING (card.is_iwarp ? 256u : 1024u)
// The requests for each completion, and the most in flight, in a stream of small messages.
#define BATCH 32
#define WINDOW 128
#define LARGE (16 * KIB)
#define NAP_MICROSECONDS 1000
#define MOST_TIMES 4096

struct plan {
    enum ibv_qp_type type;
    enum ibv_wr_opcode opcode;
    size_t size;
    int list, alive;
    bool is_latency, uses_events, uses_srq, is_paged, is_scattered, uses_device_memory;
    double seconds;
};

struct sample {
    struct plan plan;
    struct end end;
    struct ibv_sge receive[2];
    struct ibv_send_wr requests[BATCH];
    double times[MOST_TIMES];
};

static void report(double seconds, size_t count) {
    printf("measured %g %zu\n", seconds, count);
}

static void await_completion_event(struct sample *sample) {
    REQUIRE(!ibv_get_cq_event(sample->end.channel, &sample->end.cq, &(void *){0}));
    ibv_ack_cq_events(sample->end.cq, 1);
}

// Returns once at least one has come.
static int completions(struct sample *sample) {
    struct ibv_wc found[BATCH];
    struct ibv_cq *cq = sample->end.cq;
    int count;
    for (bool is_armed = false; !(count = ibv_poll_cq(cq, BATCH, found));) {
        if (!sample->plan.uses_events) {
            // A receiver has its ring to fall back on, and leaves its core to the server.
            if (!is_requester)
                usleep(NAP_MICROSECONDS);
        } else if ((is_armed = !is_armed)) {
            REQUIRE(!ibv_req_notify_cq(cq, 0));
        } else {
            await_completion_event(sample);
        }
    }
    REQUIRE(count > 0);
    for (int i = 0; i < count; i++)
        REQUIRE_EQUAL(found[i].status, IBV_WC_SUCCESS);
    return count;
}

static int batch_of(const struct plan *plan) {
    return plan->is_latency || plan->size >= LARGE ? 1 : BATCH;
}

static void post_batch(struct sample *sample) {
    struct ibv_send_wr *refused;
    for (int i = 0; i < batch_of(&sample->plan); i += sample->plan.list)
        REQUIRE(!ibv_post_send(sample->end.qp, &sample->requests[i], &refused));
}

static int by_value(const void *left, const void *right) {
    return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

// Returns the time for each: the median of a latency, and the mean of a stream.
static double request(struct sample *sample, size_t count) {
    const struct plan *plan = &sample->plan;
    double started = now();
    if (plan->is_latency) {
        for (size_t i = 0; i < count; i++, started += sample->times[i - 1]) {
            // Armed first, or a quick completion would need no event.
            REQUIRE(!plan->uses_events || !ibv_req_notify_cq(sample->end.cq, 0));
            post_batch(sample);
            if (plan->uses_events)
                await_completion_event(sample);
            completions(sample);
            sample->times[i] = now() - started;
        }
        qsort(sample->times, count, sizeof *sample->times, by_value);
        return sample->times[count / 2];
    }
    size_t batches = count / batch_of(plan);
    size_t window = plan->size < LARGE ? WINDOW / BATCH : plan->size < MIB ? 32 : 8;
    for (size_t posted = 0, done = 0; done < batches; done += completions(sample))
        for (; posted < batches && posted - done < window; posted++)
            post_batch(sample);
    return (now() - started) / count;
}

// Rounds grow until one is long enough to count. No datagram may find the ring empty.
static size_t lead(struct sample *sample) {
    const struct plan *plan = &sample->plan;
    size_t batch = batch_of(plan), count = batch, total = 0, counted = 0;
    size_t most = plan->type != IBV_QPT_RC ? RING : plan->is_latency ? MOST_TIMES : SIZE_MAX;
    double spent = 0, sum = 0;
    puts("timing");
    while (spent < plan->seconds) {
        tell(&count, sizeof count);
        meet();
        double started = now(), each = request(sample, count), elapsed = now() - started;
        if (count == most || (total && elapsed > plan->seconds / 4))
            spent += elapsed, sum += each * count, counted += count;
        total += count;
        size_t wanted = MIN(1.1 * count * plan->seconds / elapsed, 64.0 * count);
        count = MIN((wanted / batch + 1) * batch, most);
    }
    report(sum / counted, total);
    tell(&(size_t){0}, sizeof count);
    return total;
}

static size_t follow(struct sample *sample) {
    size_t total = 0;
    bool has_header = sample->plan.type == IBV_QPT_UD;
    for (size_t count; hear(&count, sizeof count), count; total += count) {
        size_t wanted = sample->plan.opcode == IBV_WR_SEND ? count : 0, posted = 0;
        for (; posted < MIN(wanted, RING); posted++)
            post_receive(&sample->end, 0, sample->receive + !has_header, 1 + has_header);
        meet();
        for (size_t done = 0; done < wanted;) {
            done += completions(sample);
            for (; posted < MIN(wanted, done + RING); posted++)
                post_receive(&sample->end, 0, sample->receive + !has_header, 1 + has_header);
        }
    }
    return total;
}

static void prepare(struct sample *sample, struct ibv_send_wr request) {
    int batch = batch_of(&sample->plan);
    for (int i = 0; i < batch; i++) {
        request.send_flags = i + 1 == batch ? IBV_SEND_SIGNALED : 0;
        request.next = (i + 1) % sample->plan.list ? &sample->requests[i + 1] : NULL;
        sample->requests[i] = request;
    }
}

static void time_messages(struct plan plan) {
    static unsigned seed;
    static struct sample sample;
    sample = (struct sample){
        plan, {.type = plan.type, .uses_srq = plan.uses_srq, .depth = RING, .pieces = 2}};
    bool adds = plan.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    int access = ALL_ACCESS | (plan.is_paged ? IBV_ACCESS_ON_DEMAND : 0);
    struct arena arena =
        (plan.is_scattered ? create_arena : create_plain_arena)(plan.size, access);
    struct message message = lay_out(&arena, plan.size, plan.size % 2 ? UNALIGNED : ALIGNED, 0);
    uint8_t *bytes = bytes_of(message.pieces);
    if (++seed, is_requester != (plan.opcode == IBV_WR_RDMA_READ))
        fill(&message, seed);
    connect_to_peer(&sample.end);

    struct target target = target_of(&message);
    if (is_requester) {
        hear(&target, sizeof target);
        struct ibv_send_wr request = request_for(plan.opcode, 0, &message, target);
        struct ibv_ah_attr path = path_to(&sample.end.peer);
        struct ibv_ah *handle = NULL;
        if (adds)
            request.wr.atomic.compare_add = 1;
        if (plan.type == IBV_QPT_UD) {
            REQUIRE(request.wr.ud.ah = handle = ibv_create_ah(card.pd, &path));
            request.wr.ud.remote_qpn = sample.end.peer.qpn;
            request.wr.ud.remote_qkey = QKEY;
        }
        prepare(&sample, request);
        lead(&sample);
        REQUIRE(!handle || !ibv_destroy_ah(handle));
    } else {
        struct ibv_dm *memory = NULL;
        struct ibv_mr *region = NULL;
        if (plan.uses_device_memory) {
            REQUIRE(memory = ibv_alloc_dm(card.context, &(struct ibv_alloc_dm_attr){plan.size}));
            REQUIRE(region = ibv_reg_dm_mr(card.pd, memory, 0, plan.size,
                                           access | IBV_ACCESS_ZERO_BASED));
            target = (struct target){0, region->rkey};
        }
        if (adds)
            memset(bytes, 0, plan.size);
        sample.receive[0] = (struct ibv_sge){(uintptr_t)arena.start, sizeof(struct ibv_grh),
                                             arena.regions[0]->lkey};
        sample.receive[1] = message.pieces[0];
        tell(&target, sizeof target);
        size_t total = follow(&sample);
        if (adds)
            REQUIRE_EQUAL(*(uint64_t *)bytes, total);
        if (memory) {
            REQUIRE(!ibv_memcpy_from_dm(bytes, memory, 0, plan.size));
            REQUIRE(!ibv_dereg_mr(region) && !ibv_free_dm(memory));
        }
    }
    if (!adds)
        verify(&message, seed);
    meet();
    destroy_end(&sample.end);
    destroy_arena(&arena);
}

// Makes and destroys connections, each of which carries one checked write.
static void time_connections(struct plan plan) {
    struct arena arena = create_plain_arena(plan.size, ALL_ACCESS);
    puts("timing");
    double started = now();
    size_t count = 0;
    for (bool goes_on = true; goes_on; count++) {
        struct end end = {.type = IBV_QPT_RC};
        struct message message = lay_out(&arena, plan.size, ALIGNED, 0);
        struct target target = target_of(&message);
        connect_to_peer(&end);
        if (is_requester) {
            hear(&target, sizeof target);
            fill(&message, count);
            post_send(&end, request_for(IBV_WR_RDMA_WRITE, count, &message, target));
            completion(&end, count, IBV_WC_SUCCESS);
            goes_on = now() - started < plan.seconds;
            tell(&goes_on, sizeof goes_on);
        } else {
            tell(&target, sizeof target);
            hear(&goes_on, sizeof goes_on);
            verify(&message, count);
        }
        destroy_end(&end);
    }
    report((now() - started) / count, count);
    destroy_arena(&arena);
}

// Registers and deregisters memory that is present, `alive` regions at a time.
static void time_regions(struct plan plan) {
    struct arena arena = create_plain_arena(plan.size, ALL_ACCESS);
    struct ibv_mr **regions = calloc(plan.alive, sizeof *regions);
    puts("timing");
    double started = now();
    size_t count = 0;
    for (; is_requester && now() - started < plan.seconds; count += plan.alive) {
        for (int i = 0; i < plan.alive; i++)
            REQUIRE(regions[i] = ibv_reg_mr(card.pd, arena.start, plan.size, ALL_ACCESS));
        for (int i = 0; i < plan.alive; i++)
            REQUIRE(!ibv_dereg_mr(regions[i]));
    }
    report((now() - started) / count, count);
    free(regions);
    destroy_arena(&arena);
}

// Adds idle QPs, which live as long as the process. On iWARP they have no connection.
static size_t grow_crowd(int wanted) {
    static int alive = 1;
    static struct ibv_cq *cq;
    size_t count = 0;
    for (; is_requester && alive < wanted; alive++, count++) {
        // hns gives the QPs of one CQ, or on HIP09 of one context, only a quarter of its numbers.
        if (alive % 1000 == 1) {
            open_card(ibv_get_device_name(card.context->device), card.gid.gid_index,
                      card.is_global);
            REQUIRE(cq = ibv_create_cq(card.context, 1, NULL, NULL, 0));
        }
        struct end end = {.type = IBV_QPT_RC, .depth = 1, .pieces = 1, .cq = cq};
        create_qp(&end);
        if (!card.is_iwarp) {
            ready_to_receive(&end, &end.own);
            ready_to_send(&end);
        }
    }
    return count;
}

static void time_crowd(struct plan plan) {
    puts("timing");
    double started = now();
    size_t count = grow_crowd(plan.alive);
    report((now() - started) / count, count);
}

// Keeps `alive` QPs, as many small regions and one of `size`, for as long as the process lives.
static void hold(struct plan plan) {
    puts("timing");
    double started = now();
    if (is_requester) {
        // Small pages give the longest page lists.
        REQUIRE(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
        struct arena arena = create_plain_arena(plan.size, ALL_ACCESS);
        for (int i = 0; i < plan.alive; i++)
            REQUIRE(ibv_reg_mr(card.pd, arena.start, 4 * KIB, ALL_ACCESS));
        grow_crowd(plan.alive);
    }
    report(now() - started, 1);
    // The host reads the server's memory once that line has reached it.
    usleep(500 * 1000);
}

// As in "write/size=64/list=32". The words are those below.
void take_sample(char *words) {
    struct plan plan = {IBV_QPT_RC, IBV_WR_SEND, 64, .list = 1, .alive = 1, .seconds = 0.2};
    void (*run)(struct plan) = time_messages;
    for (char *word; (word = strsep(&words, "/"));) {
#define WORD(name, effect) (!strcmp(word, name) && (effect, true))
        if (!(WORD("send", plan.opcode = IBV_WR_SEND) ||
              WORD("write", plan.opcode = IBV_WR_RDMA_WRITE) ||
              WORD("read", plan.opcode = IBV_WR_RDMA_READ) ||
              WORD("fetch-add", plan.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD) ||
              WORD("uc", plan.type = IBV_QPT_UC) || WORD("ud", plan.type = IBV_QPT_UD) ||
              WORD("srq", plan.uses_srq = true) || WORD("latency", plan.is_latency = true) ||
              WORD("events", plan.uses_events = true) || WORD("paged", plan.is_paged = true) ||
              WORD("scattered", plan.is_scattered = true) ||
              WORD("device-memory", plan.uses_device_memory = true) ||
              WORD("connections", run = time_connections) || WORD("regions", run = time_regions) ||
              WORD("crowd", run = time_crowd) || WORD("hold", run = hold) ||
              sscanf(word, "size=%zu", &plan.size) == 1 ||
              sscanf(word, "list=%d", &plan.list) == 1 ||
              sscanf(word, "alive=%d", &plan.alive) == 1 ||
              sscanf(word, "seconds=%lf", &plan.seconds) == 1))
            FAIL("'%s' is no word of a sample", word);
    }
    run(plan);
    meet();
}
