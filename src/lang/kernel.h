// Lowers the body of a `kernel` to the kernel IR, once for each plan that launches it.
//
// Variables are SSA values, which branches merge and loops carry. So are two hidden ones: the jump
// that a thread is in the middle of, and the fault that it has met.
#pragma once

#include "graph/opaque.h"
#include "graph/reference.h"
#include "kernel/grid.h"
#include "kernel/range.h"
#include "lang/lower.h"

enum {
    MAX_VARIABLES = 1000,
    MAX_OPEN_BLOCKS = 200,
    MAX_LOCAL_BYTES = 64 << 10,    // for each thread
    MAX_CONSTANT_BYTES = 64 << 10, // in all
    MAX_VECTOR_LANES = 16,
};

// The most that a dimension of a binding may be. Sums of a few such sizes cannot overflow.
#define MAX_EXTENT ((int64_t)1 << 48)

// A size or a scalar of the signature, as the launching graph knows it.
typedef struct {
    const char *name;
    kf_dtype dtype;
    Tensor node; // of rank 0
} Captured;

// One launch. It never changes, and points into the syntax tree.
typedef struct {
    Opaque call; // a port for each binding, then each output
    const Definition *definition;
    Source source;
    VEC(Captured) captured;
    VEC(Dims) shapes; // by port, as the body sees it
    const Expr *blocks[3], *block_count;
    int threads[3];
} KernelCall;

// An array, or a part of one.
typedef struct {
    const Array *array;
    const char *name;
    kf_dtype dtype;
    bool misaligned;
    Val offset;
    Val fine; // whether the subscripts that led here were in range
    int rank;
    Val sizes[KF_MAX_RANK], strides[KF_MAX_RANK];
    int tile[2]; // its rows and columns, if these are a thread's elements of a tile
} View;

// What an expression gives. One of the three is set.
typedef struct {
    Val val;          // a scalar or a vector
    const View *view; // with dimensions, unless it is wanted as a place
    Value literal;    // a number that has no dtype yet, a dtype, a string or none
} Item;

typedef struct {
    const char *name;
    Item item;
    const char *fixed; // what it is, if it cannot be assigned to
} Local;

typedef enum { JUMP_NONE, JUMP_CONTINUE, JUMP_BREAK, JUMP_RETURN } Jump;

typedef struct {
    VEC(Local) locals;
    Val jump, fault; // i32
} Flow;

// A barrier or an exchange.
typedef struct {
    Val inst;
    Place place;
} Meeting;

typedef struct {
    const KernelCall *launch;
    Source *source;
    Arena *arena;
    Kernel *kernel;
    Grid *grid;
    Graph *library; // where the function library writes its formulas
    Ranges ranges;
    Flow flow;
    Table fed; // parameters, by what feeds them
    Table agreed;
    VEC(Meeting) meetings;
    Val thread, block; // counted through all three dimensions
    int64_t local_bytes, constant_bytes;
    int steps, depth;
} Writer;

// ---- kernel.c: the signature and the positions ----

// Failures leave source->at on their place.
const Grid *lower_kernel(const KernelCall *launch, Source *source, Arena *arena,
                         const Target *target, const Location *locations);
void take_steps(Writer *w, int steps);
Val fed_size(Writer *w, const Expr *size);
Val fed_parameter(Writer *w, Feed feed, kf_dtype dtype);
// Of thread, threads, block, blocks or global. NULL for any other name.
Val position_along(Writer *w, const char *name, int dim);
// Of lane, lanes, subgroup or subgroups. NULL for any other name.
Val subgroup_position(Writer *w, const char *name);

// ---- kernel_variable.c ----

// NULL when there is none.
Local *find_local(Writer *w, const char *name);
void add_local(Writer *w, const char *name, Item item, const char *fixed);
// The scalar or vector variable that `target` names, or names lanes of; or NULL.
Local *assigned_local(Writer *w, const Syntax *target);
void run_plain(Writer *w, const Statement *statement);
void declare_constant(Writer *w, const Statement *statement);

// ---- kernel_statement.c ----

void run_statements(Writer *w, Statements statements);

// A branch at run time. Between the three calls come its two sides.
typedef struct {
    Val branch;
    Flow before, taken;
    int truths;
} Fork;

Fork fork_if(Writer *w, Val condition);
void fork_else(Writer *w, Fork *fork);
void fork_end(Writer *w, Fork *fork);

// ---- kernel_expression.c ----

Item evaluate_item(Writer *w, const Syntax *syntax);
// As evaluate_item, but one element of an array stays a view.
Item evaluate_place(Writer *w, const Syntax *syntax);
// A bool scalar.
Val evaluate_condition(Writer *w, const Syntax *syntax);
// These give an i64 scalar. `what` names it in errors.
Val integer_of(Writer *w, Item item, const char *what);
Val evaluate_integer(Writer *w, const Syntax *syntax, const char *what);
int64_t evaluate_constant(Writer *w, const Syntax *syntax, const char *what);
// The operator whose library function is `function`.
Item apply_operator_to(Writer *w, const char *function, int count, const Item *args);

// ---- kernel_number.c: the function library, applied to scalars and vectors ----

static inline Item item_of(Val val) { return (Item){val}; }
const char *type_string(Writer *w, Type type);
// A scalar or a vector. A literal becomes i64, f32 or bool, and a short slice is loaded.
Val number_of(Writer *w, Item item);
// As number_of, but a literal takes `dtype` where its kind of number allows.
Val number_like(Writer *w, Item item, kf_dtype dtype);
// For an element of memory or of a vector: any conversion but from a higher kind of number.
Val number_stored_as(Writer *w, Item item, kf_dtype dtype);
// An elementwise function. `keywords` may be NULL.
Item apply_function(Writer *w, const char *name, int count, const Item *args,
                    const char *const *keywords);
#define APPLY(w, name, ...)                                                                        \
    apply_function(w, name, COUNT_OF(((Item[]){__VA_ARGS__})), (Item[]){__VA_ARGS__}, NULL)
// A node of the launching graph that is made of numbers alone.
Val captured_value(Writer *w, Tensor node);
// Where `fine` is false the thread has met a fault, at the current place.
void check_at_run_time(Writer *w, Val fine, Fault kind);

// ---- kernel_array.c ----

// Row-major.
View *whole_view(Writer *w, const Array *array, kf_dtype dtype, int rank, const Val *sizes);
// Fails if an array of so many more bytes is too much.
void check_room(Writer *w, StatementKind kind, int64_t bytes);
void require_writable(const View *view);
void declare_array(Writer *w, const Statement *statement);
// Whether 0 <= index < size, and whether a slice lies within the size.
Val index_within(Writer *w, const Syntax *syntax, Val index, Val size);
Val slice_within(Writer *w, const Syntax *slice, Val size, Val *start, Val *length);
const View *subscript_view(Writer *w, const View *view, const Syntax *subscript);
// One element, or the vector in a slice.
Val load_view(Writer *w, const View *view);
void store_view(Writer *w, const View *view, Item value);
Val atomic_view(Writer *w, const View *view, Op op, Item value);

// ---- kernel_vector.c ----

bool is_vector_width(int64_t lanes);
// Whether `name` is such as f32x4.
bool parse_vector_type(const char *name, Type *type);
// One scalar for every lane, or scalars and vectors that make up the lanes. With `lanes` 0, as
// many as they have.
Val make_vector(Writer *w, kf_dtype dtype, int lanes, int count, const Item *parts);
Val subscript_vector(Writer *w, Val vector, const Syntax *subscript);
Val replace_lanes(Writer *w, Val vector, const Syntax *subscript, Item value);
// For OP_ADD, OP_MIN, OP_MAX, OP_AND and OP_OR over values of `dtype`: the dtype to work in, and
// the result from the total.
kf_dtype reduction_dtype(Op op, kf_dtype dtype);
Val reduction_result(Op op, Val total, kf_dtype dtype);
Val reduce_lanes(Op op, Val vector);
Val vector_dot(Val a, Val b);
Val vector_magnitude(Val vector);
Val vector_normalize(Val vector);

// ---- kernel_tile.c ----

const View *make_tile(Writer *w, Val rows, Val columns);
const View *transposed_view(Writer *w, Item item);
void move_tile(Writer *w, Item held, Item place, bool stores);
// A tile, and the two operands.
void multiply_into_tile(Writer *w, const Item *args);

// ---- kernel_builtin.c ----

// Of the block, and of the threads that come to the current place.
void require_whole_subgroups(const Writer *w);
void require_whole_subgroup_here(Writer *w);

Item evaluate_kernel_call(Writer *w, const Syntax *call);
// Whether a call does more than give a value.
bool is_command(const Syntax *syntax);
