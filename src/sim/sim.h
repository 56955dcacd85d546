// The PTX simulator: a CUDA driver with one device, and what only a simulator can tell.
//
// Everything belongs to the calling thread's current context, and dies with it. No call unwinds.
// One that fails leaves its kf_status and a full message in failure_status() and failure_message():
// KF_BAD_INPUT for malformed PTX ("PTX line 12: ...") or arguments, KF_UNSUPPORTED for an
// instruction that the simulator lacks, KF_FAULT when sim_fault() has a report.
//
// A launch runs to its end before `launch` returns, and returns its own fault. The context stays
// usable after one.
#pragma once

#include "base/driver.h"
#include "base/fail.h"

// `module_load` takes PTX text that ends in a NUL.
extern const Driver sim_driver;

// ---- The chip ----

typedef struct {
    int generation;   // 80 for sm_80
    int shared_bytes; // the most that a block may ask for
    int multiprocessors;
} SimChip;

// Makes the device that chip for the current context, which must have no module yet. It then
// refuses PTX for a `.target` that the chip cannot run. Until then it has an H100's limits, and
// takes any target. An instruction that the text's own target lacks is always refused.
CuResult sim_present_as(SimChip chip);

// ---- Kernels ----

typedef struct {
    const char *name;
    const char *type; // "u64", "f32", ...; "b8" for a struct. nvcc writes u32 for int too.
    uint32_t size, alignment;
    bool is_array;   // a struct passed by value, such as __half
    bool is_pointer; // marked .ptr; older compilers do not mark
} SimParam;

typedef struct {
    const char *name; // as in the PTX, so perhaps mangled
    CuFunction function;
    int param_count;
    const SimParam *params;
    uint32_t required_block[3];   // .reqntid, or zeros
    uint32_t required_cluster[3]; // .reqnctapercluster, or zeros
} SimKernel;

// The module's kernels in the order of the text. They live as long as the module.
const SimKernel *sim_kernels(CuModule module, int *count);

// ---- Buffers ----

// Memory from `mem_alloc` is unwritten until a copy, a fill or a kernel writes it.
enum {
    SIM_UNWRITTEN = 1, // forget that any byte was written; the contents stay
    SIM_READ_ONLY = 2, // a kernel's write is a fault
    SIM_OUTPUT = 4,    // a kernel's write of an unwritten value is a fault
    // These matter to launches with an `effort`.
    SIM_STEADY = 8,   // blocks that are left out are trusted not to write it
    SIM_UNKNOWN = 16, // treat every byte as one that such blocks may have written
    SIM_WRITTEN = 32, // treat every byte as written
    SIM_BLANK = 64,   // nothing has been written since it was filled; SIM_UNWRITTEN implies it
};

// The state of a byte: never written, written with an unwritten value, or awaiting a copy.
enum { BYTE_DEFINED = 0, BYTE_NEVER = 1, BYTE_SPOILED = 2, BYTE_PENDING = 4, BYTE_UNKNOWN = 8 };

// A buffer that is the caller's memory, with no copy; it counts as written. Its device address is
// `misalignment` past a multiple of 256. `mem_free` lets go of it.
CuResult sim_map(CuPointer *pointer, void *host, size_t size, unsigned misalignment);
// Names the buffer for reports (the name is copied; NULL keeps it), and replaces its flags.
CuResult sim_describe(CuPointer buffer, const char *name, unsigned flags);
// Sets written[i] to 1 or 0 for each of `size` bytes from `start`. Works with the checks off too.
CuResult sim_written(CuPointer start, size_t size, uint8_t *written);

// What is known of a buffer's bytes. It is valid until the next call that changes the buffer.
typedef struct {
    CuPointer base;
    uint64_t size;
    uint8_t *states; // each xor `fill`; NULL if all are BYTE_DEFINED. The caller may change them
    uint64_t fill;
    uint64_t unreached;     // of a blank buffer: how many bytes its launches had too few blocks for
    const uint64_t *places; // an offset in each page that the latest partial launch wrote
    uint64_t place_count;
} SimKnown;

// Of the buffer that `address` lies in, or at the end of.
CuResult sim_known(CuPointer address, SimKnown *known);

// ---- Options ----

enum { SIM_STEP_BUDGET = 1 << 26 };

// Zeroed options are the defaults.
typedef struct {
    bool unchecked;       // no search for races and unwritten values; stray accesses still fault
    bool count;           // fill in the counters
    uint64_t step_budget; // warp instructions that one block may run; 0 for SIM_STEP_BUDGET
    int threads;          // host threads; 0 for OpenMP's default
    // Run only these blocks, each given as x + grid_x * (y + grid_y * z); numbers past the grid
    // are ignored, and each brings its whole cluster. NULL runs all. The list is copied.
    const uint64_t *blocks;
    size_t block_count;
    // In place of the above: run as many blocks as take about this many warp instructions, on one
    // thread and with the checks on. Whatever depends on the others becomes BYTE_UNKNOWN.
    uint64_t effort, seed;
    bool from_start; // the effort goes to the grid's first blocks, and not to a sample of them all
    // Blocks that are left out are trusted to write through a parameter only as far as the next
    // address that another parameter has, as with the parts of a workspace.
    bool disjoint;
} SimOptions;

// For all later launches in the context.
CuResult sim_configure(const SimOptions *options);

// ---- Faults ----

#define FOR_EACH_SIM_FAULT(X) /* id, name, the driver's result */                                  \
    X(OUT_OF_BOUNDS, "out-of-bounds", ILLEGAL_ADDRESS)                                             \
    X(MISALIGNED, "misaligned", MISALIGNED_ADDRESS)                                                \
    X(READ_ONLY, "read-only", ILLEGAL_ADDRESS)                                                     \
    X(UNWRITTEN, "unwritten", LAUNCH_FAILED)                                                       \
    X(SHARED_RACE, "shared-race", LAUNCH_FAILED)                                                   \
    X(GLOBAL_RACE, "global-race", LAUNCH_FAILED)                                                   \
    X(BARRIER, "barrier", LAUNCH_FAILED)                                                           \
    X(ABSENT_BLOCK, "absent-block", LAUNCH_FAILED)                                                 \
    X(ASYNC_COPY, "async-copy", LAUNCH_FAILED)                                                     \
    X(ASYNC_MATRIX, "async-matrix", LAUNCH_FAILED)                                                 \
    X(PROXY_FENCE, "proxy-fence", LAUNCH_FAILED)                                                   \
    X(BAD_LAUNCH, "bad-launch", INVALID_VALUE)                                                     \
    X(ENDLESS, "endless", LAUNCH_TIMEOUT)                                                          \
    X(ASSERT, "assert", ASSERT)                                                                    \
    X(TRAP, "trap", LAUNCH_FAILED)

#define AS_SIM_FAULT(id, name, result) SIM_FAULT_##id,
typedef enum { FOR_EACH_SIM_FAULT(AS_SIM_FAULT) } SimFaultKind;

const char *sim_fault_name(SimFaultKind kind);

typedef struct {
    const char *file; // NULL without line information
    int line;
} SimSource;

// One thread at one instruction.
typedef struct {
    int ptx_line;     // 0 when there is no such place, as for a bad launch
    SimSource source; // the innermost line, through inlined_at, that is in the kernel's own file
    SimSource inner;  // the innermost line of all, perhaps in a header
    uint32_t block[3], thread[3];
} SimPlace;

typedef struct {
    SimFaultKind kind;
    const char *kernel;
    const char *what; // one clause without the place: "4-byte read past the end of x (400 bytes)"
    SimPlace place;
    const char *buffer; // a buffer's or a variable's name; NULL when no memory is involved
    int64_t offset;     // in bytes from its start
    // The other party of a race, the copy that was not waited for, the thread that missed a
    // barrier, or the read that an unwritten value came from.
    SimPlace other;
} SimFault;

// Sets lines[n].ptx_line and its sources, for each of the first `count` lines of the module's text
// that has an instruction which `kernel` can reach. The files' names live as long as the module.
CuResult sim_lines(CuFunction kernel, SimPlace *lines, int count);

// The fault of the latest launch, or NULL. Valid until the next launch.
const SimFault *sim_fault(void);
// What the latest launch printed with printf, block by block. Valid until the next launch.
const char *sim_printed(void);

// ---- Counters ----

#define FOR_EACH_SIM_CLASS(X)                                                                      \
    X(INTEGER, "integer")                                                                          \
    X(F16, "f16")                                                                                  \
    X(F32, "f32")                                                                                  \
    X(F64, "f64")                                                                                  \
    X(SPECIAL, "special")                                                                          \
    X(CONVERT, "convert")                                                                          \
    X(MOVE, "move")                                                                                \
    X(MEMORY, "memory")                                                                            \
    X(ATOMIC, "atomic")                                                                            \
    X(WARP, "warp")                                                                                \
    X(MATRIX, "matrix")                                                                            \
    X(BARRIER, "barrier")                                                                          \
    X(CONTROL, "control")

#define AS_SIM_CLASS(id, name) SIM_CLASS_##id,
typedef enum { FOR_EACH_SIM_CLASS(AS_SIM_CLASS) SIM_CLASS_COUNT } SimClass;

const char *sim_class_name(SimClass which);

enum { SIM_SECTOR_BYTES = 32, SIM_WIDTHS = 6 };

// A request is one warp's execution of one instruction.
typedef struct {
    uint64_t requests;
    uint64_t sectors;            // distinct 32-byte sectors of each request, summed
    uint64_t bytes;              // distinct bytes of each request, summed: what it needed
    uint64_t widths[SIM_WIDTHS]; // requests by bytes per thread: 1, 2, 4, 8, 16, 32
    uint64_t bytes_by_width[SIM_WIDTHS];
} SimTraffic;

// Only of the blocks that ran. Every field is a uint64_t.
typedef struct {
    uint64_t blocks, blocks_in_grid;
    uint64_t blocks_too_long; // left out, since each alone is beyond SimOptions.effort
    uint64_t warp_instructions, thread_instructions;
    // The rest needs SimOptions.count.
    uint64_t by_class[SIM_CLASS_COUNT];     // warp instructions
    SimTraffic global_loads, global_stores; // an atomic counts as a store
    uint64_t shared_requests;
    uint64_t remote_requests; // those of them that went to another block of the cluster
    uint64_t bank_conflicts;  // passes beyond those that a request of its width needs
} SimCounters;

// Of the latest launch. NULL without a context.
const SimCounters *sim_counters(void);

typedef struct {
    const char *name; // NULL unless it was described
    CuPointer buffer;
    SimTraffic loads, stores;
} SimBufferTraffic;

// The latest launch's global traffic for each buffer that had any, oldest buffer first. It needs
// SimOptions.count, and is valid until the next launch.
const SimBufferTraffic *sim_buffer_traffic(int *count);
