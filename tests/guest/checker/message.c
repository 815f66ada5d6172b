#include "check.h"

#include <sys/mman.h>

#define GUARD 96
// Room for the offsets and guards of any layout.
#define SLACK (4 * PAGE)

// Content repeats one table, so that memcpy and memcmp do the work, which matters on an emulated
// CPU. The period is prime, so a misplaced page or packet never fits.
#define PERIOD 65521

const char *const layout_names[] = {"aligned", "unaligned", "scattered"};

static const uint8_t *content(void) {
    static uint8_t table[PERIOD];
    static uint32_t state;
    if (!state) {
        for (size_t i = 0; i < PERIOD; i++) {
            state = state * 1664525 + 1013904223;
            table[i] = state >> 24 == BLANK ? 0 : state >> 24;
        }
    }
    return table;
}

static size_t place_in_table(unsigned seed, size_t offset) {
    return ((size_t)seed * 7919 + offset) % PERIOD;
}

uint8_t content_byte(unsigned seed, size_t offset) {
    return content()[place_in_table(seed, offset)];
}

static struct arena make_arena(size_t largest_message, int access, size_t scattered) {
    struct arena arena = {.size = largest_message + SLACK};
    arena.start =
        mmap(NULL, arena.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(arena.start != MAP_FAILED);
    // The first pages are small and are touched out of order, so they are not contiguous. Any
    // others may be huge.
    size_t small = MIN(arena.size, scattered);
    REQUIRE(!madvise(arena.start, small, MADV_NOHUGEPAGE));
    for (size_t offset = 0; offset < small; offset += 3 * PAGE)
        arena.start[offset] = BLANK;
    REQUIRE(arena.regions[0] = ibv_reg_mr(card.pd, arena.start, arena.size, access));
    REQUIRE(arena.regions[1] = ibv_reg_mr(card.pd, arena.start + 13, arena.size - 29, access));
    return arena;
}

struct arena create_arena(size_t largest_message, int access) {
    return make_arena(largest_message, access, 4 * MIB);
}

struct arena create_plain_arena(size_t largest_message, int access) {
    return make_arena(largest_message, access, 0);
}

void destroy_arena(struct arena *arena) {
    REQUIRE(!ibv_dereg_mr(arena->regions[0]));
    REQUIRE(!ibv_dereg_mr(arena->regions[1]));
    REQUIRE(!munmap(arena->start, arena->size));
}

struct message lay_out(const struct arena *arena, size_t size, enum layout layout, int variant) {
    int key = layout != ALIGNED;
    struct message message = {
        .size = size,
        .count = layout == SCATTERED ? MIN(size, card.max_pieces - (size_t)variant % 2) : 1,
        .rkey = arena->regions[key]->rkey,
    };
    // An unaligned message starts just short of a page's end.
    uint8_t *next = arena->start + PAGE - (layout == ALIGNED ? 0 : 1 + 2 * variant);
    // Pieces lie in reverse order, with uneven lengths and alternating keys.
    size_t left = size;
    for (int i = message.count - 1; i >= 0; i--, key ^= 1) {
        size_t length = i ? 1 + (left - i - 1) / (2 + variant) : left;
        message.pieces[i] = (struct ibv_sge){(uintptr_t)next, length, arena->regions[key]->lkey};
        REQUIRE(next + length + GUARD <= arena->start + arena->size);
        memset(next - GUARD, BLANK, length + 2 * GUARD);
        next += length + GUARD + 1;
        left -= length;
    }
    return message;
}

uint8_t *bytes_of(const struct ibv_sge *piece) {
    return (uint8_t *)(uintptr_t)piece->addr;
}

struct target target_of(const struct message *message) {
    REQUIRE_EQUAL(message->count, 1);
    return (struct target){message->pieces[0].addr, message->rkey};
}

typedef void visitor(uint8_t *bytes, const uint8_t *wanted, size_t length, size_t offset);

static void visit(const struct message *message, unsigned seed, visitor *action) {
    size_t offset = 0;
    for (int i = 0; i < message->count; i++) {
        const struct ibv_sge *piece = &message->pieces[i];
        for (size_t done = 0, length; done < piece->length; done += length, offset += length) {
            size_t place = place_in_table(seed, offset);
            length = MIN(piece->length - done, PERIOD - place);
            action(bytes_of(piece) + done, content() + place, length, offset);
        }
    }
}

static void copy(uint8_t *bytes, const uint8_t *wanted, size_t length, size_t offset) {
    (void)offset;
    memcpy(bytes, wanted, length);
}

static void compare(uint8_t *bytes, const uint8_t *wanted, size_t length, size_t offset) {
    if (!memcmp(bytes, wanted, length))
        return;
    for (size_t i = 0; i < length; i++)
        if (bytes[i] != wanted[i])
            FAIL("byte %zu is %#x, not %#x", offset + i, bytes[i], wanted[i]);
    FAIL("bytes from %zu on were still arriving", offset);
}

static bool is_blank(const uint8_t *bytes, size_t length) {
    return !length || (bytes[0] == BLANK && !memcmp(bytes, bytes + 1, length - 1));
}

void fill(const struct message *message, unsigned seed) {
    visit(message, seed, copy);
}

void verify_guards(const struct message *message) {
    for (int i = 0; i < message->count; i++) {
        const struct ibv_sge *piece = &message->pieces[i];
        if (!is_blank(bytes_of(piece) - GUARD, GUARD))
            FAIL("bytes before piece %d were overwritten", i);
        if (!is_blank(bytes_of(piece) + piece->length, GUARD))
            FAIL("bytes after piece %d were overwritten", i);
    }
}

void verify(const struct message *message, unsigned seed) {
    visit(message, seed, compare);
    verify_guards(message);
}

void verify_blank(const struct message *message) {
    for (int i = 0; i < message->count; i++)
        if (!is_blank(bytes_of(&message->pieces[i]), message->pieces[i].length))
            FAIL("piece %d was written", i);
    verify_guards(message);
}

struct ibv_send_wr request_for(enum ibv_wr_opcode opcode, uint64_t id, struct message *message,
                               struct target target) {
    struct ibv_send_wr request = {
        .wr_id = id,
        .opcode = opcode,
        .send_flags = IBV_SEND_SIGNALED,
        .sg_list = message->pieces,
        .num_sge = message->count,
    };
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        request.wr.atomic.remote_addr = target.address;
        request.wr.atomic.rkey = target.rkey;
    } else {
        request.wr.rdma.remote_addr = target.address;
        request.wr.rdma.rkey = target.rkey;
    }
    return request;
}

size_t next_size(size_t size) {
    // The edges of padding, of data carried in a request or a completion, of MTUs and of pages.
    static const size_t sizes[] = {1,    2,    3,    4,     7,     31,    32,    33,    64,
                                   65,   200,  255,  1023,  1024,  1025,  4095,  4096,  4097,
                                   8191, 8192, 8193, 12289, 65535, 65536, 65537, 262147};
    for (size_t i = 0; i < COUNT(sizes); i++)
        if (sizes[i] > size)
            return sizes[i];
    return 0;
}
