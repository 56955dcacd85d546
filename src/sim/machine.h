// What the parts of the simulated machine call of each other.
#pragma once

#include "sim/lanes.h"

// ---- launch.c, grid.c ----

// Runs a launch whose kernel, context and sizes are filled in. Fails with KF_FAULT after setting
// the context's report.
void sim_launch(Launch *launch, void **params);
// Runs the chosen clusters. What they wrote can be taken back by sim_end_run, which must follow.
void sim_run_chosen(Launch *launch, int threads);
void sim_end_run(Context *context, bool undo);
void sim_run_grid(Launch *launch, int threads, GridResult *result);
uint64_t sim_static_shared(Arena *arena, const Function *kernel);
void sim_list_lines(Arena *arena, const Function *kernel, SimPlace *lines, int count);
INLINE int sim_dynamic_shared_limit(const Function *kernel, uint64_t fixed) {
    if (kernel->max_dynamic_shared >= 0) return kernel->max_dynamic_shared;
    return DEFAULT_SHARED_BYTES - (int)MIN(fixed, DEFAULT_SHARED_BYTES);
}
void sim_block_index(const Launch *launch, uint64_t ordinal, uint32_t index[3]);

// ---- effort.c, provenance.c ----

void sim_run_with_effort(Launch *launch);
// Leaves the cluster out, by unwinding.
_Noreturn void sim_give_up(Cluster *cluster);
// Called when a cluster has ended or given up.
void sim_account(Cluster *cluster);
// The bits of the 8-byte words of the parameters that a store's address can come from.
uint64_t sim_written_parameters(Launch *launch);
INLINE uint64_t sim_parameter_bit(uint64_t offset) { return 1ULL << offset / 8 % 64; }

// ---- cluster.c, stuck.c, remote.c ----

typedef enum { RUN_FINISHED, RUN_PAUSED, RUN_NEEDS_TURN, RUN_ABANDONED } RunResult;

// `cluster` is zeroed. Whatever happens, sim_cluster_free can clean up after it.
void sim_cluster_init(Cluster *cluster, Launch *launch);
void sim_cluster_free(Cluster *cluster);
void sim_cluster_start(Cluster *cluster, uint64_t ordinal);
// RUN_PAUSED means that it seems to wait for another cluster.
RunResult sim_cluster_run(Cluster *cluster);
_Noreturn void sim_fault_endless(Cluster *cluster);
// Called after each round.
void sim_look_for_cycle(Cluster *cluster);

void sim_cluster_wait(Warp *warp, Path *path);
// Returns whether the cluster's barrier ended a phase.
bool sim_release_cluster(Cluster *cluster);
// Faults unless the owner of another block's shared memory is sure to be there. `what` is "read",
// "write", ...
void sim_visit(Warp *warp, const Inst *inst, unsigned lane, const Buffer *buffer, uint32_t offset,
               const char *what);
// Faults if an access to the block's memory might come after its exit.
void sim_check_visits(Cluster *cluster, const Block *block);

// ---- warp.c, control.c, barrier.c, collective.c ----

// Runs until the warp waits, ends or has had its share. Returns false if it needs the turn.
bool sim_warp_run(Warp *warp);
// Takes `lanes` out of a path into a new one at the same place.
Path *sim_split(Warp *warp, Path *path, Mask lanes);
INLINE void select_path(Warp *warp, Path *path) {
    warp->path = path;
    warp->banks[BANK_FRAME] = warp->slots + path->frame;
}

// Makes the frame of the function whose first instruction the path is at.
void sim_enter(Warp *warp, Path *path, const Inst *from);
void sim_call(Warp *warp, Path *path);
void sim_return(Warp *warp, Path *path);
// The call that a lane's frame came from.
const Inst *sim_caller(const Warp *warp, uint32_t frame, unsigned lane);
// Lanes' local memory is interleaved in pieces of MAX_ACCESS bytes.
INLINE uint32_t local_offset(uint32_t address, unsigned lane) {
    return (address / MAX_ACCESS * LANES + lane) * MAX_ACCESS + address % MAX_ACCESS;
}

void sim_arrive(Warp *warp, Path *path);
// Returns whether any barrier let its threads go.
bool sim_release_barriers(Block *block);
_Noreturn void sim_fault_deadlock(Cluster *cluster);

void sim_require_whole_warp(Warp *warp, const Inst *inst);
// Whether every lane that the warp's running lanes name is among them.
bool sim_gathered(Warp *warp, const Inst *inst);
// Runs the collective instructions whose lanes have all come. Returns whether there was one.
bool sim_run_gathered(Warp *warp);
// The lanes that `lane` waits for at a collective instruction, exited ones too.
Mask sim_members(const Warp *warp, const Inst *inst, unsigned lane);

// ---- access.c, memory.c, count.c ----

// One instruction's access to memory. Each lane moves `size` bytes, a power of two.
typedef struct {
    const Inst *inst;
    Mask mask;
    uint32_t size;
    Space space;
    const struct Use *use; // if it goes on beside the thread, in shared memory
    uint32_t low[LANES], high[LANES];
} Request;

// The lanes of a request that fall in one buffer. Other lanes have harmless offsets.
typedef struct {
    Buffer *buffer;
    Mask mask;
    uint64_t start; // the offsets count from here
    int stride;     // 0 or 4 if all 32 lanes are here and their offsets rise by that, or else -1
    uint32_t offset[LANES];
} Span;

// Fills in the addresses of a request that has the rest.
void sim_request(Warp *warp, Request *request, Operand address, int64_t offset);
// A request by the running lanes, at the instruction's first source and its offset.
INLINE void begin_request(Warp *warp, Request *request, const Inst *inst, int size) {
    request->inst = inst;
    request->mask = warp->mask;
    request->size = (uint32_t)size;
    request->space = inst->space;
    request->use = NULL;
    sim_request(warp, request, inst->src[0], inst->offset);
}
// Takes the next span from the lanes `left`. Faults on a stray or misaligned address.
void sim_next_span(Warp *warp, const Request *request, Mask *left, bool writes, Span *span);
// Each lane's bytes travel in consecutive slots, four to a slot.
void sim_load(Warp *warp, const Request *request, Slot *words);
void sim_load_uncounted(Warp *warp, const Request *request, Slot *words);
void sim_store(Warp *warp, const Request *request, const Slot *words, uint8_t extra_state);
// Runs a one-word load from shared memory if all lanes read the same word or consecutive ones, in
// bounds, and nothing need be checked or counted. Returns whether it did.
bool sim_load_regular(Warp *warp, const Inst *inst);
// sim_load and sim_store for one span, without counting.
void sim_load_span(Warp *warp, const Request *request, const Span *span, Slot *words, bool stamps);
void sim_store_span(Warp *warp, const Request *request, const Span *span, const Slot *words,
                    uint8_t extra_state);
// Between words and the registers of `count` elements.
void sim_unpack(Warp *warp, const Slot *words, const Operand *dst, int count, Type type);
void sim_pack(const Warp *warp, Slot *words, const Operand *src, int count, Type type);
// Notes a strong read that changed nothing, which may be part of a wait.
void sim_polled(Warp *warp, const Span *span);
void sim_count_request(Warp *warp, const Request *request, bool writes);

// ---- race.c, shadow.c, sync.c ----

// Checks and stamps a span's accesses. For a write, `words` holds the new bytes, and they are
// stored lane by lane as the check goes.
void sim_stamp(Warp *warp, const Request *request, const Span *span, int kind, const Slot *words);
// Checks a lane's part of a request with a `use` against the stamps, and leaves none.
void sim_check_stamps(Warp *warp, const Request *request, Buffer *buffer, uint32_t offset,
                      uint32_t size, unsigned lane, bool writes);
void sim_plan_stamps(Launch *launch);
INLINE uint64_t stamp_block(const Launch *launch, Stamp stamp) {
    return (stamp & low_bits(launch->site_shift)) >> BLOCK_SHIFT;
}
// Lets go of the page that sim_stamp held when it failed.
void sim_unlock(Cluster *cluster);
// The latest write to a byte that has one on record.
SimPlace sim_last_writer(const Cluster *cluster, Buffer *buffer, uint64_t offset);

// Pages are aligned as addresses are, so no access lies in two.
INLINE uint64_t page_position(const Buffer *buffer, uint64_t offset) {
    return offset + buffer->base % MAX_ACCESS;
}
Page *sim_pages(Buffer *buffer);
void sim_add_plane(const Buffer *buffer, Page *page, int plane);
void sim_split_cells(const Buffer *buffer, Page *page, int cell_bits);
void sim_save_page(const Buffer *buffer, Page *page);
void sim_clear_stamps(Buffer *buffer);
// With `undo`, first puts back what the launch wrote.
void sim_drop_pages(Buffer *buffer, bool undo);

// Orders the earlier accesses of `lanes`, or with `reads_only` their reads, before their later.
void sim_sync_lanes(Warp *warp, Mask lanes, bool reads_only);
Knowledge *sim_new_knowledge(const Launch *launch, Arena *arena);
void sim_forget(const Launch *launch, Knowledge *knowledge);
void sim_join(const Launch *launch, Knowledge *into, const Knowledge *other);
// Adds the warp's own accesses so far, and all that it has come after.
void sim_release(Warp *warp, Knowledge *into);
// The same for a relaxed signal, which carries only what was fenced.
void sim_release_fenced(Warp *warp, Knowledge *into, Reach reach);
void sim_publish(Warp *warp, Reach reach);
// Whether the warp has come after what has that time in `times[at]`.
INLINE bool has_heard(const Warp *warp, int at, bool same_block, uint64_t time) {
    return time < warp->knows->times[at] ||
           (time < warp->knows->acquired &&
            time < warp->cluster->published[!same_block]->times[at]);
}
void sim_acquire(Warp *warp, bool globally);
INLINE uint32_t tick(Cluster *cluster) { return cluster->clock += cluster->clock != UINT32_MAX; }

// ---- What the machine calls of proxy.h's files ----

// Checks a span of shared memory against the work that uses it, or with a `use` notes it as such.
void sim_track(Warp *warp, const Request *request, const Span *span, bool writes);
// Faults if a block that has exited leaves a copy under way.
void sim_check_copies(Block *block);
_Noreturn void sim_fault_stalled(Cluster *cluster);
void sim_matrix_wait(Warp *warp, Path *path);
// For an instruction that names a register of some wgmma.
void sim_watch_registers(Warp *warp, const Inst *inst);

// ---- unwritten.c ----

// Marks the destinations of an instruction, about to run, that has an unwritten source.
void sim_flow(Warp *warp, const Inst *inst);
// Faults if the operand is unwritten in one of `lanes`. `use` is "an address", "a branch", ...
void sim_require_written(Warp *warp, const Inst *inst, Operand operand, Mask lanes,
                         const char *use);
uint32_t sim_origin_in(const Slot *slots, int size, Mask lanes);
_Noreturn void sim_fault_unwritten(Warp *warp, const Inst *inst, unsigned lane, uint32_t origin,
                                   const char *use);

// ---- report.c ----

SimPlace sim_line_of(const Module *module, const Inst *inst);
SimPlace sim_place(const Launch *launch, const Inst *inst, uint64_t ordinal, uint32_t thread);
INLINE SimPlace place_in(const Warp *warp, const Inst *inst, unsigned lane) {
    return sim_place(warp->launch, inst, warp->block->ordinal, thread_of(warp, lane));
}
// Adds memory to the report that the cluster is about to make.
void sim_blame(Cluster *cluster, const Buffer *buffer, int64_t offset);
// Completes the cluster's report, and unwinds.
_Noreturn void sim_raise(Warp *warp, const Inst *inst, unsigned lane, SimFaultKind kind,
                         const char *format, ...) PRINTF_LIKE(5);
SimFault *sim_copy_fault(Arena *arena, const SimFault *fault);
// Keeps a copy as the context's report, and fails with its text.
_Noreturn void sim_report(Context *context, const SimFault *fault);
CuResult sim_fault_result(SimFaultKind kind);
