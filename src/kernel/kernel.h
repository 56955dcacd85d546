// The kernel IR: structured SSA over scalars and vectors, the same for CPUs and GPUs.
//
// A kernel is a tree of blocks. A value may be used later in its own block and in the blocks
// inside that; it leaves a loop as a carried result and a branch as a merge. build.h makes one.
// A loop with a fourth operand, which is a bool carry of its own, also ends as soon as that carry
// has taken the value false.
//
// On a GPU a vector belongs to one thread, and has 2, 4, 8 or 16 lanes. The mask of an access is a
// scalar there, and a vector access to a binding or to shared memory is aligned to its own size,
// or to Target.vector_bytes if that is less. Offsets and loop indices may be i32 as well as i64.
#pragma once

#include "base/op.h"
#include "base/table.h"
#include "base/text.h"
#include "kernel/target.h"

enum { MAX_LANES = 64, INST_ARGS = 4 };

typedef struct Kernel Kernel;
typedef struct Inst *Val;

typedef struct {
    kf_dtype dtype;
    int lanes; // 1 for a scalar, 0 for no value
} Type;

typedef enum {
    SPACE_GLOBAL,   // a binding: the caller's memory
    SPACE_SHARED,   // one per GPU block
    SPACE_CONSTANT, // `values`
    SPACE_LOCAL,    // one per thread
} Space;

// Memory is typed, and offsets count elements. Bool is kept as u8.
typedef struct {
    Space space;
    kf_dtype dtype;
    bool writable;
    int id;
    int64_t length; // not for bindings
    const Bits *values;
    const char *name; // a hint for readers, or NULL; it may hold any bytes
    bool is_map;      // see k_tensor_map
    bool overlays;    // shared: it lies over the first arrays, which it must take turns with
} Array;

enum {
    INST_PURE = 1,   // depends on its operands alone: it may be moved, shared or dropped
    INST_EFFECT = 2, // never dropped
    INST_GPU = 4,    // needs a grid of threads
    INST_MEMORY = 8, // has an array, and an offset in args[0]
};

#define FOR_EACH_INST(X)                                                                           \
    X(CONST, "const", INST_PURE)         /* `imm` in every lane */                                 \
    X(PARAM, "param", 0)                 /* a scalar parameter */                                  \
    X(OP, "op", INST_PURE)               /* `op`, lane by lane; a float that is cast must fit */   \
    X(LANES, "lanes", INST_PURE)         /* imm, imm + 1, imm + 2... */                            \
    X(SPLAT, "splat", INST_PURE)         /* (scalar) */                                            \
    X(EXTRACT, "extract", INST_PURE)     /* (vector, lane) */                                      \
    X(INSERT, "insert", INST_PURE)       /* (vector, lane, scalar) */                              \
    X(SHUFFLE, "shuffle", INST_PURE)     /* (a, b): lane i is lane picks[i] of a followed by b */  \
    X(ANY, "any", INST_PURE)             /* (bool vector) */                                       \
    X(DOT, "dot", INST_PURE)             /* (a, b); see Target.has_geometry */                     \
    X(LENGTH, "length", INST_PURE)       /* (a): the root of dot(a, a) */                          \
    X(NORMALIZE, "normalize", INST_PURE) /* (a): a / length(a) */                                  \
    X(ADDRESS, "address", INST_PURE | INST_MEMORY)     /* (offset); u32 if shared */               \
    X(LOAD, "load", INST_MEMORY)                       /* (offset, mask?); 0 in masked lanes */    \
    X(STORE, "store", INST_EFFECT | INST_MEMORY)       /* (offset, mask?, value) */                \
    X(STREAM, "stream", INST_EFFECT | INST_MEMORY)     /* an aligned store past the caches */      \
    X(PREFETCH, "prefetch", INST_EFFECT | INST_MEMORY) /* (any offset) into cache level `imm` */   \
    X(FENCE, "fence", INST_EFFECT)                     /* earlier stores become visible */         \
    X(HINT, "hint", INST_EFFECT) /* k_keep_order, or with `imm` k_make_room */                     \
    X(LOOP, "loop", 0)     /* (begin, end, step); its own value is the index; `imm`: unroll it */  \
    X(CARRY, "carry", 0)   /* (first, next): of a loop */                                          \
    X(RESULT, "result", 0) /* (carry) once its loop has ended */                                   \
    X(IF, "if", 0)         /* (condition) */                                                       \
    X(MERGE, "merge", 0)   /* (if true, if false): of a branch */                                  \
    X(POSITION, "position", INST_PURE | INST_GPU)   /* the Position in `imm` */                    \
    X(BARRIER, "barrier", INST_EFFECT | INST_GPU)   /* the Barrier in `imm` */                     \
    X(EXCHANGE, "exchange", INST_EFFECT | INST_GPU) /* (value, i32 lane): the Exchange in `imm` */ \
    X(ATOMIC, "atomic", INST_EFFECT | INST_MEMORY)  /* see k_atomic */                             \
    X(NATIVE, "native", INST_EFFECT | INST_GPU)     /* see native.h */                             \
    X(TILE_PRODUCT, "tile_product", INST_EFFECT | INST_GPU) /* (a, b, sums); see tile.h */

#define AS_ENUM(id, ...) I_##id,
typedef enum { FOR_EACH_INST(AS_ENUM) I_COUNT } InstKind;
#undef AS_ENUM

typedef struct {
    const char *name;
    int flags;
} InstInfo;

extern const InstInfo inst_info[I_COUNT];

// Add a dimension, from 0 to 2, to the first four.
typedef enum {
    POSITION_THREAD = 0,
    POSITION_BLOCK = 3,
    POSITION_BLOCK_SIZE = 6,
    POSITION_GRID_SIZE = 9,
    POSITION_LANE = 12, // within the subgroup
    POSITION_COUNT,
} Position;

// All threads of the block, or of the cluster, take part.
typedef enum {
    BARRIER_BLOCK,   // orders the block's accesses to shared memory and to bindings
    BARRIER_CLUSTER, // the same for a cluster
    BARRIER_ARRIVE,  // this block of the cluster has started; orders nothing
    BARRIER_ARRIVED, // waits until all have said so, which must precede a NATIVE_SEND
} Barrier;

// All threads of the subgroup take part.
typedef enum {
    EXCHANGE_FROM, // reads that lane of the subgroup
    EXCHANGE_XOR,  // reads the lane whose number is its own xor that
} Exchange;

typedef struct Block {
    VEC(Val) insts;
    struct Block *parent;
    int depth;
    bool is_loop, open;
} Block;

typedef struct Inst {
    InstKind kind;
    Op op;
    Type type;
    Val args[INST_ARGS]; // an absent one is NULL
    Bits imm;
    const Array *array;
    const struct Native *native;
    const uint8_t *picks;

    Block *body, *orelse;
    VEC(Val) joins; // a loop's carries, or a branch's merges
    Block *home;    // where its value can be used
    Kernel *kernel;
    const char *name; // as Array.name
    int id;
    bool whole;   // kernel_split_vectors leaves it as it is
    bool entered; // of a loop: it runs at least once
    bool live;
} Inst;

// A binding or a scalar.
typedef struct {
    const Array *array;
    Val scalar;
} Param;

struct Kernel {
    Arena *arena;
    const Target *target;
    VEC(Param) params;
    VEC(const Array *) arrays; // by id
    int block_size[3];         // GPU threads; zeros for a CPU kernel
    int cluster_size;          // consecutive blocks along x that run together; 0 for no cluster
    Block *root;
    int value_count;
    // While it is being built:
    Block *current;
    bool whole; // for the instructions being made
    Table known;
};

// Drops what has no effect, and numbers the rest in order.
void kernel_drop_dead(Kernel *kernel);
// A copy with no vector wider than `lanes`. The parts of a wider one stay side by side, which
// keeps several independent chains of arithmetic in flight.
Kernel *kernel_split_vectors(const Kernel *kernel, int lanes);
// A copy in which each loop marked for it is unrolled, and constants are folded again.
Kernel *kernel_unroll(const Kernel *kernel, Arena *arena);
// Where a shared array begins when all lie one after another, each aligned to 16 bytes. For NULL,
// their total.
int64_t kernel_shared_offset(const Kernel *kernel, const Array *array);
// CUDA allows 48 KiB of static arrays. Past that, or if one overlays others, all of them lie in
// memory that the launch asks for, and this is its size; else it is 0.
int64_t kernel_dynamic_shared(const Kernel *kernel);
// Fails with KF_INTERNAL if a type, a scope or a use of memory is wrong.
void kernel_verify(const Kernel *kernel);
void kernel_print(Text *text, const Kernel *kernel);
// Visits every instruction in order, each loop or branch before its blocks.
void kernel_walk(const Block *block, void (*visit)(Val inst, void *context), void *context);
