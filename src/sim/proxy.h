// Work that goes on beside a block's threads: bulk copies, st.async and wgmma, and the mbarriers
// and groups that tell of its end.
//
// The bytes move when the instruction is issued. What is checked is who may rely on that: each
// piece of work ends at a time on some clock in a Knowledge, which a wait then passes on.
#pragma once

#include "sim/parser.h"

enum { PIECE = 16, PIECE_WORDS = PIECE / 4 };

INLINE int known_at(const Block *block, Known part, int index) {
    return (int)part * block->warps->launch->agents + block->rank * MAX_WARPS + index % MAX_WARPS;
}

// A read or a write of shared memory. It has ended for a warp that has heard of `time` at `at`.
typedef struct Use {
    uint32_t site; // 0 for none
    uint32_t time;
    uint16_t at;
    uint16_t thread; // its block's rank times MAX_THREADS, plus its index
} Use;

INLINE Use use_by(const Warp *warp, const Inst *inst, unsigned lane, int at, uint32_t time) {
    return (Use){inst->site, time, (uint16_t)at, (uint16_t)(warp->agent * LANES + lane)};
}

enum { CHUNK_READERS = 4 };

// What is remembered of 16 bytes of shared memory, or 4 in a kernel with st.async.
typedef struct Tracked {
    Use write, reads[CHUNK_READERS];
    bool unread, unwritten; // by any thread's own access, since `write`
} Tracked;

// ---- proxy.c ----

// Marks an instruction that needs all this.
void ptx_use_proxy(Decoder *decoder);
Handler sim_proxy_fence;

// ---- mbarrier.c ----

// Makes `bytes` due at the mbarrier with that address, for a copy that `lane` issues.
Use sim_begin_copy(Warp *warp, const Inst *inst, unsigned lane, uint64_t mbarrier, uint32_t bytes);
// Lets those that wait for the copy come after its issuer.
void sim_end_copy(Warp *warp, const Inst *inst, unsigned lane, uint64_t mbarrier);
// Whether the copy is under way though the phase in which it began has ended.
bool sim_is_late(const Block *block, Use copy);

// ---- bulk.c, tensor_map.c ----

// One thread's bulk copy, which is handed over piece by piece.
typedef struct {
    Warp *warp;
    const Inst *inst;
    unsigned lane;
    Type type;        // of the elements, for a reduction or for rounding to tf32
    uint32_t fill;    // for each word that is out of bounds
    int target_count; // blocks, for a multicast
    struct {
        uint32_t rank_bits;
        Use use;
    } targets[MAX_CLUSTER];
    // The pieces in hand. `near` is the side in shared memory, or the target if both are.
    int count;
    uint64_t far[LANES];
    uint32_t near[LANES], length[LANES];
} Transfer;

typedef enum { BULK_LOAD, BULK_STORE, BULK_ACROSS } Direction;

// The sources of a bulk copy. Each address has its offset after it.
enum {
    BULK_NEAR = 0,
    BULK_FAR = 2,
    BULK_MBARRIER = 4,
    BULK_BLOCKS = 6,
    BULK_SIZE,
    BULK_BOX = BULK_SIZE
};

// An address among an instruction's sources, and the offset that follows it.
uint64_t sim_address_in(Warp *warp, const Inst *inst, int source, unsigned lane);
void ptx_address_source(Decoder *decoder, const Arg *arg);
// A request in which only `lane` takes part.
Request sim_lone_request(const Inst *inst, unsigned lane, uint64_t address, uint32_t size);
// `bytes` will be written to shared memory.
void sim_begin_transfer(Transfer *transfer, uint32_t bytes);
// Of a piece's 16 bytes, only the first `length` are in bounds on the far side.
void sim_transfer(Transfer *transfer, uint32_t near, uint64_t far, uint32_t length);
// Begins the transfer, and hands over the box of a tensor.
void sim_transfer_box(Transfer *transfer, uint32_t near, uint64_t map);

// Swizzles within spans of `span` bytes, which is 16 for no swizzle.
INLINE uint32_t swizzled(uint32_t address, uint32_t span, uint32_t first_row) {
    return address ^ (((address >> 7) - first_row) & (span / PIECE - 1)) * PIECE;
}

// ---- async.c ----

// Reads the first `length` bytes of a lane's request, one at a time.
void sim_load_part(Warp *warp, const Request *whole, unsigned lane, uint32_t length, Slot *words);
// Ends every cp.async of those lanes.
void sim_complete_copies(Warp *warp, Mask lanes);

// ---- in_flight.c ----

// Checks the registers of a wgmma that is about to run, and marks them as its own.
void sim_claim_registers(Warp *warp, const Inst *inst, const Operand *inputs, int input_count);
