// The simulated machine's state: memory, warps, blocks, clusters and a launch.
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

// Who made an access, where and when. See race.c.
typedef uint64_t Stamp;
enum { STAMP_WRITE = 1, STAMP_STRONG = 2, BLOCK_SHIFT = 12 };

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
    struct Block *owner;                      // of shared memory
    struct Buffer *older, *newer;             // among a context's
    uint64_t unreached, *places, place_count; // see SimKnown
    bool exposed;                             // to blocks that were left out
    SimTraffic traffic[2];                    // loads and stores of the launch in hand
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
    bool has_turn, progressed, has_copied, has_arrivals, gave_up;
    bool is_blind; // it has read an unknown byte, and gone on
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
    // With an effort; see effort.c.
    uint64_t effort, spent;
    bool *ended;     // by ordinal
    bool is_partial; // some clusters do not run to their end
    bool may_go_blind;
    GridResult result;
} Launch;
