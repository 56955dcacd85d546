// The one printer of C, CUDA, HIP, Metal and OpenCL. A dialect is a table of spellings, with hooks
// where the structure differs.
//
// In a spelling, $0 to $2 are operands, $T is a type, $S is an address space, $f is "f" for f32
// and nothing for f64, and $d is "f" or "d".
#pragma once

#include "emit/emit.h"

typedef struct Writer Writer;

// Text that a file begins with if its code has one of these words. It may use earlier helpers.
typedef struct {
    const char *words, *text;
} Helper;

typedef struct {
    const char *spaces[4]; // by Space: what a pointer's type starts with
    const char *no_alias, *function;
    const char *shared, *table; // declare $0, which has its length
    const char *dynamic_shared; // declares the bytes `shared_memory`; NULL: arrays are static
    const char *vector, *lane;  // from a list of lanes; lane $1 of $0
    const char *zeros;          // the list for a vector of zeros
    const char *load, *store;   // a vector at the pointer $0
    const char *positions[5];   // by Position / 3, from an axis, its number and the block's size
    const char *barriers[4], *fence, *trap;
    // Each pair is for 32 and for 64 bits. NULL: there is none.
    const char *exchanges[2][2];        // by Exchange
    const char *varying_xor[2];         // where the one above needs the same mask in all lanes
    const char *atomic[2];              // of integers; $2 is from `atomic_names`
    const char *atomic_names[OP_COUNT]; // where it is not the op's own
    const char *swap[2];                // stores $2 if $1 is at $0, and gives what was there
    const char *real_add[2];            // atomic, by Space; NULL: a loop of swaps
} GpuSpellings;

typedef struct {
    const char *name, *preamble;
    const Helper *helpers; // ends with NULL words
    const char *reserved;  // words in use, beside keywords and those of helpers, types and ops
    // Narrow floats travel as integers if they have no type here, or the target cannot convert.
    const char *types[DTYPE_COUNT];
    const char *long_suffix, *infinity, *unroll;
    const char *bitcast;             // $1 is the operand's type
    const char *widen[DTYPE_COUNT];  // to f32; NULL: a plain cast
    const char *narrow[DTYPE_COUNT]; // from f32
    const char *real_ops[OP_COUNT];  // NULL: C's operator
    const char *(*vector_type)(Writer *w, Type type);
    // Up to the opening brace, and whatever gives the parameters their names.
    void (*print_head)(Writer *w, const char *name);
    void (*print_array)(Writer *w, const Array *array);
    // Everything but scalar ops, loops and branches.
    void (*print_inst)(Writer *w, Val inst);
    GpuSpellings gpu;
} Dialect;

#define BOTH_WIDTHS(spelling) {spelling, spelling}
// The ops of floats that are functions in every dialect.
#define REAL_FUNCTIONS(prefix, suffix)                                                             \
    [OP_FMA] = (prefix "fma" suffix "($0, $1, $2)"), [OP_ABS] = (prefix "fabs" suffix "($0)"),     \
    [OP_FLOOR] = (prefix "floor" suffix "($0)"), [OP_CEIL] = (prefix "ceil" suffix "($0)"),        \
    [OP_TRUNC] = (prefix "trunc" suffix "($0)"), [OP_ROUND] = (prefix "rint" suffix "($0)")

// How tightly an expression holds together.
typedef enum { ATOM, UNARY, PRODUCT, SUM, BITWISE, COMPARISON, BOTH, EITHER, CHOICE } Level;

typedef struct {
    const char *text;
    Level level;
    bool is_word; // of an unsigned type that wraps, whatever the value's own: its low bits count
    bool reads;   // memory, so it cannot be put off past a store
} Term;

// What is known about one value.
typedef struct {
    Term term;
    int uses, uses_in_run;
    Val user;              // the last one,
    const Block *place;    // the block that it is in,
    int epoch, epoch_used; // and how many effects precede the value and that use
    bool folded;           // `term` is still an expression
    bool in_run;
    bool per_lane; // a vector whose `term` is one lane
    Term *lanes;   // a vector that is only a list
} Fact;

struct Writer {
    const Dialect *dialect;
    Arena *arena;
    Text definitions, code;
    Table defined, reserved, taken, counts;
    VEC(const char *) scope; // the names that are taken, oldest first
    int indent;
    // Of the current kernel:
    const Kernel *kernel;
    const Array *trap;
    Fact *facts;
    const char **arrays; // their names
    int positions;       // a bit for each Position / 3 in use
    bool uses_subgroups;
    int temporaries, epoch;
    VEC(Val) run; // lane-wise instructions that wait to share a loop
};

static inline Fact *fact_of(const Writer *w, Val value) {
    return &w->facts[(value->kind == I_RESULT ? value->args[0] : value)->id];
}

// ---- family.c: files, statements and control ----

void print_family(const Dialect *dialect, Text *text, int count, const NamedKernel *kernels);
// One statement, wrapped if it is long.
void print_line(Writer *w, const char *format, ...) PRINTF_LIKE(2);
// Puts `text` before the kernels, unless `name` is there already. Returns `name`.
const char *define_once(Writer *w, const char *name, const char *text);
// Gives a value its variable's name, and declares nothing.
const char *name_value(Writer *w, Val value);
// Declares a variable for a value, or for the current lane of it.
void define(Writer *w, Val value, const char *text);
// The same, unless the expression can stand where it is used.
void settle(Writer *w, Val value, Term term);
void print_op(Writer *w, Val inst);

// ---- family_names.c ----

void reserve_words(Writer *w);
// Adds the identifiers of some code to a set.
void collect_words(Table *words, Arena *arena, const char *code);
bool has_any_word(const Table *words, const char *code);
// A legal name like `hint`, which is nobody else's until it is released.
const char *take_name(Writer *w, const char *hint, const char *otherwise);
void release_names(Writer *w, int kept);
void print_comment(Writer *w, const char *comment);

// ---- family_terms.c: types, literals and operators ----

bool is_native(const Writer *w, kf_dtype dtype);
const char *scalar_type(Writer *w, kf_dtype dtype);
const char *type_text(Writer *w, Type type);
static inline kf_dtype unsigned_of(kf_dtype dtype) {
    return integer_dtype(dtype_size(dtype), false);
}
static inline Term atom(const char *text) { return (Term){text}; }
Term literal(Writer *w, kf_dtype dtype, Bits bits);
// The dtype that a constant array is declared with: its bits, if a value has no plain literal.
kf_dtype table_dtype(const Array *array);
const char *table_values(Writer *w, const Array *array);

typedef struct {
    const char *args[3], *type, *space;
    kf_dtype dtype;
} Blanks;

const char *spell(Writer *w, const char *spelling, Blanks blanks);
// In parentheses if it is looser than `level`.
const char *within(Writer *w, Term term, Level level);
Term cast_term(Writer *w, Term term, kf_dtype dtype);
Term bitcast_term(Writer *w, Term term, kf_dtype from, kf_dtype to);
// A scalar, or the current lane of a vector. The first may be a word; the second has its own type.
Term loose_term(Writer *w, Val value);
Term exact_term(Writer *w, Val value);
// A scalar, or a whole vector, to be assigned.
const char *value_text(Writer *w, Val value);
// NULL if C has none.
const char *operator_of(Op op);
bool op_wraps(Val inst);
Term op_term(Writer *w, Val inst);

// ---- family_lanes.c: a GPU's vectors, which are small arrays ----

Term lane_term(Writer *w, Val vector, const char *lane);
const char *lane_list(Writer *w, Val vector);
// Takes an instruction that makes or reads a vector in registers, and returns false for others.
bool print_lanes(Writer *w, Val inst);
// Prints the lane-wise instructions that are waiting.
void end_run(Writer *w);

// ---- family_gpu.c: what the GPU dialects share ----

typedef VEC(const char *) Words;

const char *param_name(Writer *w, Param param);
const char *param_declaration(Writer *w, Param param);
void print_signature(Writer *w, const char *opening, Words params);
int block_threads(const Kernel *kernel);
void print_gpu_array(Writer *w, const Array *array);
void print_gpu_inst(Writer *w, Val inst);
// An instruction on a scalar, or on lane `lane` of a vector.
void print_element_access(Writer *w, Val inst, const char *lane);
Term exchange_term(Writer *w, Val inst);
// What an atomic sum, least or greatest stores.
const char *joined_text(Writer *w, Val atomic, const char *old, const char *value);

// ---- What one dialect has from another ----

#define CUDA_TYPES                                                                                 \
    [KF_BOOL] = "bool", [KF_I8] = "signed char", [KF_I16] = "short", [KF_I32] = "int",             \
    [KF_I64] = "long long", [KF_U8] = "unsigned char", [KF_U16] = "unsigned short",                \
    [KF_U32] = "unsigned", [KF_U64] = "unsigned long long", [KF_F32] = "float",                    \
    [KF_F64] = "double"
#define CUDA_SPELLINGS                                                                             \
    .no_alias = "__restrict__ ", .function = "__device__ inline",                                  \
    .table = "static __device__ const $T $0", .vector = "$T{$0}", .lane = "$0[$1]", .zeros = "",   \
    .load = "load<$2>($0)", .store = "store($0, $1)"
#define OPENCL_TYPES                                                                               \
    [KF_BOOL] = "bool", [KF_I8] = "char", [KF_I16] = "short", [KF_I32] = "int", [KF_I64] = "long", \
    [KF_U8] = "uchar", [KF_U16] = "ushort", [KF_U32] = "uint", [KF_U64] = "ulong",                 \
    [KF_F16] = "half", [KF_F32] = "float"

extern const char cuda_vector[], cuda_load[];
const char *cuda_vector_type(Writer *w, Type type);
void print_cuda_head(Writer *w, const char *name);

// ---- cuda_native.c ----

// print_gpu_inst, and what only NVIDIA has.
void print_cuda_inst(Writer *w, Val inst);
