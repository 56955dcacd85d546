// The simulated machine: memory, warps, blocks, clusters and a launch.
#pragma once

#include "base/text.h"
#include "sim/code.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

// Loops over lanes are plain C. On x86-64 the hot ones are also compiled for AVX2 with FMA.
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define VECTORISED
#endif

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define EVERY_LANE(l) for (int l = 0; (l) < LANES; (l)++)
#define EACH_LANE(l, mask)                                                                         \
    for (Mask l##_left = (mask), l; l##_left && ((l) = first_lane(l##_left), 1);                   \
         l##_left &= l##_left - 1)

enum {
    MAX_THREADS = 1024,
    MAX_WARPS = MAX_THREADS / LANES,
    WARPGROUP = 4, // warps
    BARRIERS = 16,
    PORTABLE_CLUSTER = 8, // blocks
    MAX_CLUSTER = 16,
    DEFAULT_SHARED_BYTES = 48 << 10,
    MAX_ACCESS = 32, // bytes that one lane moves at once
};

static const uint32_t max_block[3] = {1024, 1024, 64}, max_grid[3] = {INT32_MAX, 65535, 65535};

static const SimChip default_chip = {90, 227 << 10, 132};

// ---- Memory ----

// Each buffer lies in the middle of a window of its own, so a stray address names its buffer.
enum { WINDOW_BITS = 40 };
enum { WINDOW_SHARED = 1, WINDOW_LOCAL, WINDOW_FUNCTIONS, WINDOW_PARAMS, WINDOW_FIRST_BUFFER };
#define WINDOW(number) ((uint64_t)(number) << WINDOW_BITS)
#define WINDOW_MIDDLE(number) (WINDOW(number) + WINDOW(1) / 2)
#define MAX_BUFFER_BYTES (WINDOW(1) / 4)

// Above its offset, a shared address has 0 for the block's own memory, or another's rank plus 1.
enum { RANK_SHIFT = 24 };
#define RANK_BITS 0xff000000U

// The state of a byte.
enum { BYTE_DEFINED = 0, BYTE_NEVER = 1, BYTE_SPOILED = 2, BYTE_PENDING = 4 };

// Who made an access, where and when. See race.c.
typedef uint64_t Stamp;
enum { STAMP_WRITE = 1, STAMP_STRONG = 2 };

enum { PAGE_BYTES = 4096, PLANES = 3 };

// What a launch remembers of 4 KiB of a buffer.
typedef struct {
    Stamp *planes[PLANES];   // a stamp for each cell; later planes are made when a cell needs them
    struct Tracked *tracked; // see proxy.h
    uint32_t tracked_bytes;
    uint8_t *saved, *saved_states, saved_state; // as they were before the launch
    uint8_t cell_bits;                          // cells are as large as the smallest access so far
    bool written;
    atomic_bool locked;
} Page;

// Reads of a buffer that the launch never writes cannot race, and leave no stamps.
enum { WATCH_UNTOUCHED, WATCH_ONLY_READ, WATCH_STAMPED };

typedef struct Buffer {
    char *name;
    uint64_t base, size;
    uint8_t *data;
    uint8_t *states; // each xor `fill`, so that fresh zero pages need no filling
    uint8_t fill;
    uint8_t space;
    bool mapped, is_variable;
    unsigned flags;
    atomic_bool all_defined;
    atomic_bool needs_stamps; // it was written after unstamped reads, so the launch starts again
    atomic_int watch;
    Page *_Atomic pages;
    struct Block *owner;          // of shared memory
    struct Buffer *older, *newer; // among a context's
    SimTraffic traffic[2];        // loads and stores of the launch in hand
} Buffer;

typedef struct CuContext {
    pthread_mutex_t lock;
    struct CuContext *next;
    Arena arena;
    VEC(Buffer *) windows;
    int next_window;
    Buffer *oldest, *newest;
    SimChip chip;
    bool is_strict; // about a module's target
    Module *modules;
    CuStream streams;
    SimOptions options;
    // The latest launch.
    Arena results;
    const SimFault *fault;
    const char *printed;
    SimCounters counters;
    VEC(SimBufferTraffic) traffic;
} Context;

// Like calloc, but exhaustion is a failure.
void *sim_allocate(size_t count, size_t size) __attribute__((returns_nonnull));
// Moves `used` bytes to the start of larger, zeroed memory, which is aligned for vectors.
void *sim_enlarge(void *memory, size_t used, size_t size) __attribute__((returns_nonnull));
// With `host` NULL the buffer has zeroed memory of its own.
Buffer *sim_buffer_new(Context *context, uint64_t size, void *host, unsigned misalignment);
void sim_buffer_free(Context *context, Buffer *buffer);
void sim_buffer_name(Buffer *buffer, const char *name);
void sim_buffer_reset(Buffer *buffer, uint8_t state);
// The buffer whose window holds the address, or NULL.
Buffer *sim_buffer_near(const Context *context, uint64_t address);

// ---- Threads ----

typedef enum {
    PATH_READY,
    PATH_GATHERING,
    PATH_AT_BARRIER,
    PATH_AT_CLUSTER_BARRIER,
    PATH_AT_WARPGROUP
} PathState;

// Lanes of a warp that are at one place.
typedef struct {
    const Inst *pc;
    Mask mask;
    uint32_t frame, stack; // where the call's slots and local memory begin
    uint16_t depth;
    uint8_t state, barrier;
    bool yielded; // it was spinning, so the others go first
} Path;

// Lane a comes after what lane b did before `pairs[a][b]`, and after what any did before `all`.
typedef struct {
    uint32_t all;
    bool has_pairs;
    uint32_t pairs[LANES][LANES];
} LaneOrder;

// The parts of a Knowledge's times. Each has MAX_WARPS entries for each block. A launch that uses
// nothing of proxy.h has only the first.
typedef enum {
    KNOWN_ACCESSES, // by warp: its accesses before this time
    KNOWN_PROXIED,  // by warp: accesses that a proxy fence has followed
    KNOWN_COPIES,   // by mbarrier, which share entries if there are many
    KNOWN_BULK,     // by warp: how many of its bulk groups have read their source
    KNOWN_MATRIX,   // by warpgroup: how many of its groups have ended
    KNOWN_PARTS,
} Known;

// What a warp has come after. Each warp of a cluster is an agent: its block's rank times MAX_WARPS,
// plus its index.
typedef struct {
    uint32_t acquired; // the time of its latest acquire
    bool acquired_globally;
    bool all_started; // every block of the cluster has
    uint32_t times[];
} Knowledge;

typedef struct {
    const Inst *inst;
    Mask mask;
    uint32_t address[LANES], group[LANES];
} AsyncCopy;

typedef struct {
    uint32_t committed, latest_group;
    unsigned lane;
    const Inst *latest; // copy out of shared memory
} BulkGroups;

typedef struct {
    uint32_t committed, ended;
    bool fenced; // since the latest commit
} MatrixGroups;

typedef struct MBarrier MBarrier;

// A wait at an mbarrier that has just failed.
typedef struct {
    const Inst *inst;
    const MBarrier *on;
    unsigned lane;
} Stall;

struct Warp {
    Slot *banks[BANK_COUNT];
    Mask mask; // the lanes that run the instruction in hand
    Mask live;
    Mask issuer; // the lane for which all 32 are moving a bulk copy, if any
    struct Launch *launch;
    struct Cluster *cluster;
    struct Block *block;
    bool checked;
    bool polled;       // a strong read has just changed nothing
    bool has_acquired; // in this slice of its time
    int index, agent;  // in its block, and in a Knowledge
    int path_count;
    Mask arrived, may_pass; // at the cluster's barrier: in this phase, and in the one before
    uint32_t phases_passed;
    Path *path, paths[2 * LANES];
    Slot *slots;
    size_t slot_capacity, local_capacity;
    Buffer local;
    AsyncCopy *copies;
    int copy_count, copy_capacity;
    uint32_t groups[LANES]; // of async copies, committed so far
    BulkGroups bulk;
    MatrixGroups matrix;
    Stall stall;
    Knowledge *knows;
    LaneOrder synced, met; // for all accesses, and for reads alone
    Slot specials[SPECIAL_COUNT];
};

typedef struct {
    const Inst *inst; // NULL while no thread has arrived
    uint32_t first_thread, expected, votes, voters;
    Mask arrived[MAX_WARPS];
} Barrier;

// Where an unwritten value was last met at a site.
typedef struct {
    const Buffer *buffer;
    int64_t offset;
    uint32_t thread;
    uint64_t block;
} Origin;

enum { SCRATCH_SLOTS = 12, POLLS_REMEMBERED = 64 };

// A warp's latest access to another block's shared memory.
typedef struct {
    const Inst *inst; // NULL if there was none
    const Buffer *buffer;
    uint32_t offset, thread, time;
    uint32_t phase; // of the cluster's barrier: the first that must wait for it
} Visit;

typedef struct Block {
    Warp *warps;
    int warp_count, rank;
    Buffer *shared; // by variable
    Visit *visits;  // by agent
    Knowledge *at_barrier[BARRIERS];
    // The rest is zeroed for each cluster.
    uint64_t ordinal; // its cluster's, and below that its rank
    bool exited;
    uint32_t barrier_time;
    Barrier barriers[BARRIERS];
    VEC(MBarrier *) mbarriers;
    Table mbarriers_by_address;
} Block;

// The search for a state that repeats.
typedef struct {
    uint64_t changes; // the cluster's, when it began
    uint64_t rounds, state;
    bool polls_others; // another cluster could end it
    bool found;
} Cycle;

// Blocks that run together, on one host thread and by one clock. Mostly there is only one.
typedef struct Cluster {
    struct Launch *launch;
    struct Cluster *next;
    Block *blocks;
    Warp *warps;
    int block_count, warp_count;
    Origin *origins;                    // by site
    Knowledge *published[REACH_DEVICE]; // what was fenced, for an agent's own block and for all
    Knowledge *gathered, *released;     // by the cluster's barrier: this phase, and the one before
    Knowledge *spare;
    Arena lasting, arena;
    // From here to `scratch`, all is zeroed for each cluster.
    uint64_t ordinal; // among the clusters that run
    uint64_t steps, thread_steps;
    uint64_t toil; // what large frames, copies and products cost, in steps
    int next_warp;
    bool has_turn, progressed, has_copied, has_arrivals;
    uint32_t clock, phase;
    uint64_t polls[POLLS_REMEMBERED];
    uint32_t impatience;
    uint64_t changes; // to anything but registers, and readings of the clock
    Cycle cycle;
    uint32_t stalls;         // rounds in a row in which warps only failed to pass mbarriers
    uint32_t latest_spoiled; // the origin of the latest unwritten value to be stored
    Page *held;
    SimCounters counters;
    Text printed;
    SimFault fault;
    Slot scratch[SCRATCH_SLOTS];
} Cluster;

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is declared
#define EACH_WARP(warp, in)                                                                        \
    for (Warp *warp = (in)->warps; warp && warp < (in)->warps + (in)->warp_count; warp++)
#define EACH_BLOCK(block, in)                                                                      \
    for (Block *block = (in)->blocks; block && block < (in)->blocks + (in)->block_count; block++)
// NOLINTEND(bugprone-macro-parentheses)

typedef struct {
    Arena arena;
    kf_status status;
    const char *message;
    const SimFault *fault;
    bool raced; // some block met a race on global memory
    SimCounters counters;
    Text printed;
} GridResult;

typedef struct {
    const char *name;
    uint32_t base, size;
    bool reserved;
} SharedRegion;

typedef struct Launch {
    Context *context;
    const Function *kernel;
    uint32_t grid[3], block[3], cluster[3], threads, dynamic_shared;
    int cluster_size, rank_bits, agents;
    int known_times; // in a Knowledge
    VEC(SharedRegion) shared;
    Buffer params;
    const uint64_t *sample; // of clusters; NULL for all
    uint64_t cluster_count, budget;
    bool checked, counting, takes_turns, uses_proxy, has_small_copies;
    int site_shift, time_shift; // in a stamp
    Table published;          // by ordinal, the times of a cluster's agents that others may rely on
    Arena arena;              // only the cluster whose turn it is may use it
    _Atomic uint64_t stop_at; // clusters from this ordinal on give up
    atomic_bool restart;
    GridResult result;
} Launch;

// ---- Lanes ----

static const Mask lane_bit[LANES] = {
    1U << 0,  1U << 1,  1U << 2,  1U << 3,  1U << 4,  1U << 5,  1U << 6,  1U << 7,
    1U << 8,  1U << 9,  1U << 10, 1U << 11, 1U << 12, 1U << 13, 1U << 14, 1U << 15,
    1U << 16, 1U << 17, 1U << 18, 1U << 19, 1U << 20, 1U << 21, 1U << 22, 1U << 23,
    1U << 24, 1U << 25, 1U << 26, 1U << 27, 1U << 28, 1U << 29, 1U << 30, 1U << 31};

INLINE Mask first_lane(Mask mask) { return (Mask)__builtin_ctz(mask); }
INLINE uint32_t all_if(bool condition) { return -(uint32_t)condition; }
INLINE uint32_t blend(uint32_t choice, uint32_t yes, uint32_t no) {
    return (yes & choice) | (no & ~choice);
}

INLINE Slot *slot_of(const Warp *warp, Operand operand) {
    return warp->banks[operand.bank] + operand.slot;
}

INLINE uint32_t thread_of(const Warp *warp, unsigned lane) { return warp->index * LANES + lane; }

INLINE uint64_t lane_value(const Warp *warp, Operand operand, unsigned lane) {
    const Slot *slot = slot_of(warp, operand);
    return slot->lane[lane] | (operand.wide ? (uint64_t)slot[1].lane[lane] << 32 : 0);
}

INLINE void set_lane(Warp *warp, Operand operand, unsigned lane, uint64_t value) {
    Slot *slot = slot_of(warp, operand);
    slot->lane[lane] = (uint32_t)value;
    if (operand.wide) slot[1].lane[lane] = (uint32_t)(value >> 32);
}

INLINE void put_lanes(Slot *restrict slot, const uint32_t *restrict values, Mask mask) {
    if (mask == ALL_LANES)
        EVERY_LANE (l) slot->lane[l] = values[l];
    else
        EVERY_LANE (l) slot->lane[l] = blend(all_if(mask & lane_bit[l]), values[l], slot->lane[l]);
}

INLINE void fill_lanes(Slot *slot, uint32_t value, Mask mask) {
    EVERY_LANE (l) slot->lane[l] = blend(all_if(mask & lane_bit[l]), value, slot->lane[l]);
}

// The lanes where a predicate holds.
INLINE Mask true_lanes(const Warp *warp, Operand predicate) {
    const Slot *slot = slot_of(warp, predicate);
    Mask mask = 0;
    EVERY_LANE (l) mask |= slot->lane[l] & lane_bit[l];
    return predicate.negated ? ~mask : mask;
}

INLINE Mask lanes_equal(const Warp *warp, Operand operand, uint64_t value) {
    Mask mask = 0;
    const Slot *slot = slot_of(warp, operand);
    EVERY_LANE (l) mask |= all_if(slot->lane[l] == (uint32_t)value) & lane_bit[l];
    if (operand.wide)
        EVERY_LANE (l) mask &= ~(all_if(slot[1].lane[l] != value >> 32) & lane_bit[l]);
    return mask;
}

// Writes out a lane's bytes, which lie in consecutive slots.
INLINE void put_bytes(uint8_t *to, const Slot *words, unsigned lane, uint32_t size) {
    if (size == 1) *to = (uint8_t)words->lane[lane];
    if (size == 2) memcpy(to, &words->lane[lane], 2);
    for (size_t i = 0; i < size / 4; i++) memcpy(to + 4 * i, &words[i].lane[lane], 4);
}

// The lanes where any of the first `size` bytes from `slots` on is unwritten.
INLINE Mask unwritten_in(const Slot *slots, int size) {
    Mask mask = 0;
    for (int i = 0; i < size; i++) mask |= slots[i / 4].unwritten[i % 4];
    return mask;
}

INLINE Mask unwritten_lanes(const Warp *warp, Operand operand) {
    return unwritten_in(slot_of(warp, operand), operand.size);
}

// Among `mask`, makes the lanes `unwritten` so and the others not.
INLINE void mark_slot(Slot *slot, Mask mask, Mask unwritten, uint32_t origin) {
    for (int i = 0; i < 4; i++) slot->unwritten[i] = blend(mask, unwritten, slot->unwritten[i]);
    if (unwritten & mask) slot->origin = origin;
}

INLINE void mark_operand(Warp *warp, Operand operand, Mask mask, Mask unwritten, uint32_t origin) {
    mark_slot(slot_of(warp, operand), mask, unwritten, origin);
    if (operand.wide) mark_slot(slot_of(warp, operand) + 1, mask, unwritten, origin);
}

INLINE void copy_slot(Slot *restrict to, const Slot *restrict from, Mask mask) {
    put_lanes(to, from->lane, mask);
    for (int i = 0; i < 4; i++)
        to->unwritten[i] = blend(mask, from->unwritten[i], to->unwritten[i]);
    if (unwritten_in(from, 4) & mask) to->origin = from->origin;
}

// ---- launch.c, grid.c ----

// Runs a launch whose kernel, context and sizes are filled in. Fails with KF_FAULT after setting
// the context's report.
void sim_launch(Launch *launch, void **params);
void sim_run_grid(Launch *launch, int threads, GridResult *result);
uint64_t sim_static_shared(Arena *arena, const Function *kernel);
void sim_list_lines(Arena *arena, const Function *kernel, SimPlace *lines, int count);
INLINE int sim_dynamic_shared_limit(const Function *kernel, uint64_t fixed) {
    if (kernel->max_dynamic_shared >= 0) return kernel->max_dynamic_shared;
    return DEFAULT_SHARED_BYTES - (int)MIN(fixed, DEFAULT_SHARED_BYTES);
}
void sim_block_index(const Launch *launch, uint64_t ordinal, uint32_t index[3]);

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
