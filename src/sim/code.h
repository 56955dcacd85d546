// A PTX module once it is decoded: each instruction carries its handler and its operands' places.
#pragma once

#include "base/table.h"
#include "sim/sim.h"

enum { LANES = 32 };
typedef uint32_t Mask; // a bit for each lane
#define ALL_LANES 0xffffffffu

// ---- Types ----

typedef enum { KIND_BITS, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT, KIND_PREDICATE } TypeKind;

#define FOR_EACH_TYPE(X) /* id, name, bytes, kind, element (another type when packed) */           \
    X(B8, "b8", 1, BITS, B8)                                                                       \
    X(B16, "b16", 2, BITS, B16)                                                                    \
    X(B32, "b32", 4, BITS, B32)                                                                    \
    X(B64, "b64", 8, BITS, B64)                                                                    \
    X(U8, "u8", 1, UNSIGNED, U8)                                                                   \
    X(U16, "u16", 2, UNSIGNED, U16)                                                                \
    X(U32, "u32", 4, UNSIGNED, U32)                                                                \
    X(U64, "u64", 8, UNSIGNED, U64)                                                                \
    X(S8, "s8", 1, SIGNED, S8)                                                                     \
    X(S16, "s16", 2, SIGNED, S16)                                                                  \
    X(S32, "s32", 4, SIGNED, S32)                                                                  \
    X(S64, "s64", 8, SIGNED, S64)                                                                  \
    X(E4M3, "e4m3", 1, FLOAT, E4M3)                                                                \
    X(E5M2, "e5m2", 1, FLOAT, E5M2)                                                                \
    X(F16, "f16", 2, FLOAT, F16)                                                                   \
    X(BF16, "bf16", 2, FLOAT, BF16)                                                                \
    X(TF32, "tf32", 4, FLOAT, TF32)                                                                \
    X(F32, "f32", 4, FLOAT, F32)                                                                   \
    X(F64, "f64", 8, FLOAT, F64)                                                                   \
    X(U16X2, "u16x2", 4, UNSIGNED, U16)                                                            \
    X(S16X2, "s16x2", 4, SIGNED, S16)                                                              \
    X(E4M3X2, "e4m3x2", 2, FLOAT, E4M3)                                                            \
    X(E5M2X2, "e5m2x2", 2, FLOAT, E5M2)                                                            \
    X(F16X2, "f16x2", 4, FLOAT, F16)                                                               \
    X(BF16X2, "bf16x2", 4, FLOAT, BF16)                                                            \
    X(F32X2, "f32x2", 8, FLOAT, F32)                                                               \
    X(PRED, "pred", 4, PREDICATE, PRED) /* held as all zeros or all ones */

#define AS_TYPE(id, name, size, kind, element) T_##id,
typedef enum { T_NONE, FOR_EACH_TYPE(AS_TYPE) TYPE_COUNT } Type;

#define AS_TYPE_INFO(id, name, size, kind, element) {name, size, KIND_##kind, T_##element},
static const struct {
    const char *name;
    int size;
    TypeKind kind;
    Type element;
} type_info[TYPE_COUNT] = {{"", 4}, FOR_EACH_TYPE(AS_TYPE_INFO)};

#define INLINE static inline __attribute__((always_inline))

INLINE int type_size(Type type) { return type_info[type].size; }
INLINE int type_bits(Type type) { return 8 * type_size(type); }
INLINE bool has_sign(Type type) { return type_info[type].kind == KIND_SIGNED; }
INLINE bool is_real(Type type) { return type_info[type].kind == KIND_FLOAT; }
INLINE bool is_packed(Type type) { return type_info[type].element != type; }
INLINE uint64_t low_bits(int count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }

// The low bits of `bits` that make a `type`, widened by its sign or by zeros.
INLINE uint64_t extend(Type type, uint64_t bits) {
    switch (type_size(type)) {
    case 1: return has_sign(type) ? (uint64_t)(int8_t)bits : (uint8_t)bits;
    case 2: return has_sign(type) ? (uint64_t)(int16_t)bits : (uint16_t)bits;
    case 4: return has_sign(type) ? (uint64_t)(int32_t)bits : (uint32_t)bits;
    default: return bits;
    }
}

// ---- Registers ----

// A wgmma's hold on a register. See in_flight.c.
typedef struct {
    uint32_t group; // plus 1
    uint32_t site;
    uint8_t role;
    bool touched; // another instruction wrote it last
} Claim;

// 32 bits of every lane. A 64-bit register is two slots, the low half first. Above a narrower
// register's bits lies anything.
typedef struct {
    uint32_t lane[LANES];
    Mask unwritten[4]; // by byte, the lanes where it stems from something never written
    uint32_t origin;   // the site where that began, or 0 for a register
    Claim claim;
} Slot;

typedef enum { BANK_CONSTANT, BANK_FRAME, BANK_SPECIAL, BANK_SCRATCH, BANK_COUNT } Bank;

// A zeroed Operand is the constant 0.
typedef struct {
    uint32_t slot;
    uint8_t bank;
    uint8_t size; // bytes that the instruction uses
    bool wide;    // the register has two slots
    bool negated; // !p
} Operand;

// The first slots of a call's frame.
enum { FRAME_STACK, FRAME_CALLER = 2, FRAME_REGISTERS };

// x, y and z follow one another. The lane masks go eq, le, lt, ge, gt.
enum {
    SPECIAL_TID,
    SPECIAL_NTID = 3,
    SPECIAL_CTAID = 6,
    SPECIAL_NCTAID = 9,
    SPECIAL_CLUSTERID = 12,
    SPECIAL_NCLUSTERID = 15,
    SPECIAL_CLUSTER_CTAID = 18,
    SPECIAL_CLUSTER_NCTAID = 21,
    SPECIAL_CLUSTER_CTARANK = 24,
    SPECIAL_CLUSTER_NCTARANK,
    SPECIAL_IS_EXPLICIT_CLUSTER,
    SPECIAL_LANEMASK,
    SPECIAL_LANEID = SPECIAL_LANEMASK + 5,
    SPECIAL_WARPID,
    SPECIAL_DYNAMIC_SHARED,
    SPECIAL_CLOCK,
    SPECIAL_COUNT = SPECIAL_CLOCK + 2,
};

// ---- Instructions ----

typedef enum { ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP, ROUND_AWAY } Rounding;
// Whom a fence or a release is for.
typedef enum { REACH_BLOCK, REACH_CLUSTER, REACH_DEVICE } Reach;
typedef enum { SPACE_GENERIC, SPACE_GLOBAL, SPACE_SHARED, SPACE_LOCAL } Space;

enum {
    FTZ = 1 << 0,
    SAT = 1 << 1,
    RELU = 1 << 2,
    KEEP_NAN = 1 << 3,
    XORSIGN = 1 << 4,
    ABSOLUTE = 1 << 5,
    SATFINITE = 1 << 6,
    CLAMP = 1 << 7,
    INTEGRAL = 1 << 8, // rounds to a whole number
    NEGATE_C = 1 << 9,
    TRANSPOSED = 1 << 10,
    ALIGNED = 1 << 11,
    STRONG = 1 << 12,  // volatile, atomic, or with a scope
    RELEASE = 1 << 13, // publishes the thread's earlier accesses
    ACQUIRE = 1 << 14, // a strong read whose result is used
};

// What an instruction's modifiers say. `op` and `mode` mean what its handler takes them to.
typedef struct {
    uint8_t type, from, round, op;
    uint16_t mode, flags;
} Form;

typedef struct Inst Inst;
typedef struct Warp Warp;
typedef struct CuFunction Function;
typedef void Handler(Warp *warp, const Inst *inst);
// One lane's result. With several destinations, it is cut among them from the low end.
typedef uint64_t Scalar(Form form, uint64_t a, uint64_t b, uint64_t c, uint64_t d);

// What the scheduler does with an instruction.
typedef enum {
    STEP_PLAIN,      // runs the handler
    STEP_COLLECTIVE, // runs it once the lanes of the last source, or all if ALIGNED, are there
    STEP_BRANCH,
    STEP_CALL,
    STEP_RETURN,
    STEP_EXIT,
    STEP_BARRIER,
    STEP_CLUSTER_WAIT,
    STEP_MATRIX_WAIT,
} Step;

// How unwritten bytes pass from sources to destinations.
typedef enum {
    FLOW_OWN,    // the handler sees to it
    FLOW_ALL,    // any spoils the whole result
    FLOW_HALVES, // likewise within each half of a packed result
    FLOW_BITS,   // the instruction moves or masks bits, so trying it shows where they go
} Flow;

// A place in a frame of local memory, or among a kernel's parameters.
typedef struct {
    uint32_t offset, size;
} Extent;

typedef VEC(Extent) Extents;

typedef struct {
    Function *callee; // NULL when the first source holds its address
    Extents arguments, results;
} Call;

typedef struct {
    int file, line;
} Line;

struct Inst {
    Handler *run;
    Operand *dst, *src; // at least four sources may be read
    uint8_t step, flow, tally;
    uint8_t dst_count, src_count;
    uint8_t space, reach;
    bool may_be_remote; // its space is .shared::cluster
    bool guarded, is_constant;
    bool is_wgmma, is_watched; // the latter names a register of the former
    bool takes_turn;           // other blocks can see it, so it waits for all earlier ones
    bool in_lockstep;          // volatile only for the sake of its own warp
    bool can_leave;            // some way leads from it to a return, an exit or a call
    Operand guard;
    uint32_t rank; // of diverged lanes, those at the lowest rank run first
    uint32_t site; // nonzero for those that a report may look back to
    int64_t offset;
    Extent array; // the local array that its address is in; empty if that is not known
    Form form;
    Scalar *scalar;
    Handler *inner; // what `run` wraps
    uint8_t host_rounding;
    int target_count;
    const Inst **targets;
    const Call *call;
    const Function *function;
    int ptx_line;
    Line source, innermost;
};

// ---- Modules ----

typedef struct {
    const char *name;
    uint64_t size;
    bool dynamic;
    bool reserved;     // the system's: it starts as zeros, and counts against no limit
    uint32_t constant; // the slot that a launch puts its address in
} SharedVariable;

struct CuFunction {
    struct CuModule *module;
    const char *name;
    int index, ptx_line, file;
    bool is_kernel, defined, address_taken;
    bool calls_indirectly, takes_turns;
    bool uses_proxy, has_small_copies; // see proxy.h; the latter are st.async and red.async
    const char *refusal;               // the first thing in it that the simulator lacks
    Handler *builtin;
    VEC(Inst) insts;
    uint32_t slots, lasting_slots; // only the first `lasting_slots` can be read before a write
    uint32_t frame_bytes, param_bytes;
    Extents params, results;
    VEC(SimParam) described;
    VEC(Function *) callees;
    VEC(SharedVariable *) shared;
    uint32_t required_block[3], required_cluster[3];
    uint32_t max_cluster; // .maxclusterrank, or 0
    bool needs_cluster, allows_large_cluster;
    uint64_t max_threads;
    int max_dynamic_shared; // -1 until it is set
};

typedef struct CuModule {
    Arena arena;
    struct CuModule *next;
    struct CuContext *context;
    VEC(Function *) functions;
    VEC(SimKernel) kernels;
    VEC(Slot) constants;
    VEC(const Inst *) sites;
    VEC(struct Buffer *) variables;
    Table files; // names by number
} Module;

// Fills in a module that has only its context. Fails on malformed text.
void sim_parse(Module *module, const char *text);
