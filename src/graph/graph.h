// A tensor program as a list of primitive nodes, each after its operands.
// Every function of the library (function.h) is made of these.
#pragma once

#include "base/op.h"
#include "index/shape.h"

#include <stdatomic.h>

enum { MAX_NODES = 1 << 20, MAX_ARGS = 1 << 14, MAX_SYMBOLS = 1024 };

typedef struct kf_graph Graph;
typedef const struct Node *Tensor;

typedef enum {
    NODE_INPUT,  // tensor argument `arg`
    NODE_SCALAR, // scalar argument `arg`
    NODE_CONST,  // `bits` everywhere
    NODE_INDEX,  // `index` at each position, as i64
    NODE_OP,     // `op` of operands that all have this shape
    NODE_VIEW,   // args[0] at `coords`. With args[1], that gives the coordinate in `gathered`
    NODE_CHOOSE, // args[0] where index >= 0, else args[1]. The other may be out of its range
    NODE_CHECK,  // args[0]; a division by zero is reported where args[1] is false
    NODE_REDUCE, // `op` over the dims in `reduced`, which become 1. With args[1], that operand's
                 // least value among the places where the minimum or maximum lies
    NODE_UPDATE, // argument `arg`, which was args[0], after args[1] was stored in its view args[2]
    NODE_CONTRACT, // the sum of args[0] * args[1] over the last dim, which is in `reduced` and
                   // becomes 1. In any other dim an operand may have size 1, and is stretched
    NODE_CALL,     // `call` (opaque.h), which has its own list of operands and no value
    NODE_RESULT,   // what the call args[0] leaves in its port `port`
    NODE_SCATTER,  // as NODE_UPDATE, but of a copy of args[0]
    NODE_SCAN,     // `op` over args[0] along dim `gathered`, up to each position
    NODE_SORT, // along dim `gathered`, the positions of args[0]'s elements in stable order, from
               // rank `index` on. OP_MIN rises. NaN is the greatest, and -0 equals 0
} NodeKind;

// As the `op` of a scan: log(e^a + e^b).
#define OP_LOG_SUM OP_SOFTPLUS

// How a stored value meets the element that is there. Values come in row-major order.
typedef enum {
    JOIN_NONE,      // it takes its place
    JOIN_IN_ORDER,  // by `op`, rounded at each step
    JOIN_ANY_ORDER, // the same, but a GPU may use atomics
} Join;

typedef struct Node {
    NodeKind kind;
    kf_dtype dtype;
    Op op;
    int arg, gathered, port;
    uint32_t reduced;
    Join join;
    bool nan_optional; // an extreme whose users come out the same if it passes NaN over
    bool tf32;         // a contraction that may round its f32 operands to 11 significant bits
    Bits bits;
    Tensor args[3];
    const struct Opaque *call;
    const Expr *index;
    Dims shape, coords;
    const Atom *const *axes; // what `index` and `coords` call a position in `shape`
    Graph *graph;
    const char *label; // the function that made it
    int id;
} Node;

// Whether the node stores args[1] in a view of args[0].
static inline bool node_stores(Tensor node) {
    return node->kind == NODE_UPDATE || node->kind == NODE_SCATTER;
}

typedef struct {
    const char *name;
    kf_role role;
    kf_dtype dtype;
    Dims shape;
    Tensor node;        // an output's value, or the newest version of a parameter
    const Atom *symbol; // integer scalars
    bool has_default;
    Bits fallback;
} Arg;

static inline bool is_result(const Arg *arg) {
    return arg->role == KF_MUT || arg->role == KF_OUTPUT;
}

static inline bool arg_is_written(const Arg *arg) {
    return arg->role == KF_OUTPUT || (arg->role == KF_MUT && arg->node->kind == NODE_UPDATE);
}

typedef struct {
    const Expr *margin; // must not be negative
    const char *message;
} Requirement;

// How a symbol is read from a shape: (size - rest) * times / over.
typedef struct {
    const Atom *symbol;
    int arg, dim;
    const Expr *rest, *over;
    int64_t times;
} SizeSource;

struct kf_graph {
    Arena arena;
    Arena syntax; // of the text whose kernels it launches
    ExprPool pool;
    const char *name;
    VEC(Tensor) nodes;
    VEC(Arg) args; // parameters, then outputs
    int param_count;
    VEC(const Atom *) symbols; // by slot
    VEC(Requirement) requirements;
    VEC(SizeSource) size_sources;
    VEC(const struct Value *) handles; // behind kf_value
    Table interned, axes, parameter_names, output_names;
    const char *label; // the function being applied
    const char *place; // where in the user's text, if there is one
    bool frozen;
    atomic_int references;
};

// NULL when out of memory.
Graph *graph_new(const char *name);
void graph_release(Graph *graph);
void graph_print(Text *text, const Graph *graph);

// ---- The signature ----

// The size of this name, made on first use.
const Expr *graph_size(Graph *graph, const char *name);
// Adds a parameter or an output, and returns it. It moves when another is added.
Arg *graph_add_arg(Graph *graph, const char *name, kf_role role, kf_dtype dtype, const Dims *shape);
// Fails now if `margin` is always negative, else at any run where it is.
void graph_require(Graph *graph, const Expr *margin, const char *message);
void graph_require_equal(Graph *graph, const Expr *a, const Expr *b, const char *message);

// Works out how each run finds the symbols' values. Called after each new parameter.
void graph_find_size_sources(Graph *graph);
// Fails if a symbol has no source.
void graph_check_sizes_known(const Graph *graph);
// Checks the first `count` arguments (the parameters, or all) and fills `sizes` by symbol slot.
void graph_bind(const Graph *graph, const kf_tensor *args, size_t count, int64_t *sizes);
// The value of a scalar argument, or its default.
Bits scalar_bits(const Arg *arg, const kf_tensor *given);
// The given strides, or row-major ones.
void tensor_strides(const kf_tensor *tensor, int64_t *strides);
// Strides that do not matter, as in an empty tensor, are passed over.
bool tensor_is_row_major(const kf_tensor *tensor);

// ---- Primitive nodes. Equal nodes are made once, and constants are folded. ----

// Returns the node equal to `fields`, adding it if there is none.
Tensor node_add(Graph *graph, Node fields);
// The position in `shape` that node_index, node_view and node_choose speak of.
Dims node_position(Graph *graph, const Dims *shape);
Dims node_own_position(Tensor node);
// `expr`, written in the node's own position, at `coords`.
const Expr *node_at(ExprPool *pool, Tensor node, const Expr *expr, const Dims *coords);
// Where a view at `coords` reads its operand.
Dims view_source(ExprPool *pool, Tensor view, const Dims *coords);

Tensor node_const(Graph *graph, kf_dtype dtype, Bits bits);
Tensor node_index(Graph *graph, const Dims *shape, const Expr *index);
// Operands are broadcast together.
Tensor node_op(Op op, Tensor a, Tensor b, Tensor c);
Tensor node_cast(Tensor x, kf_dtype dtype);
Tensor node_bitcast(Tensor x, kf_dtype dtype);
Tensor node_view(Tensor x, const Dims *shape, const Dims *coords);
// `positions` is i64 and has the result's shape; it replaces coords->at[dim].
Tensor node_gather(Tensor x, Tensor positions, int dim, const Dims *coords);
Tensor node_choose(const Expr *index, Tensor a, Tensor b);
Tensor node_check(Tensor x, Tensor fine);
Tensor node_reduce(Op op, Tensor x, uint32_t dims, Tensor positions);
// A maximum that may pass NaN over.
Tensor node_loose_max(Tensor x, uint32_t dims);
// Operands are widened, and broadcast together, but never to their common size in memory.
// `tf32` only counts if they are f32 to begin with.
Tensor node_contract(Tensor a, Tensor b, bool tf32);

// x, as a node that no view folds away, so that a scatter's target can lead to it.
Tensor node_copy(Tensor x);
// `target` is a view of `base`, which is a node_copy, and has the shape of `values`.
Tensor node_scatter(Tensor base, Tensor target, Tensor values, Join join, Op op);
Tensor node_scan(Op op, Tensor x, int dim);
// x has elements of 4 or 8 bytes, and first + count is at most its size.
Tensor node_sort(Op op, Tensor x, int dim, const Expr *first, const Expr *count);

// A copy of x if that is a `mut` parameter, else x. Fusion relies on nothing reading a version
// during or after its update, except through a node made before, which it can keep.
Tensor node_detached(Tensor x);
Tensor node_broadcast(Tensor x, const Dims *shape);
Tensor node_reshape(Tensor x, const Dims *shape);
Dims broadcast_shapes(Graph *graph, const Dims *a, const Dims *b);
// x, if `node` looks like a softmax: e^(x - y) times or over something, then viewed or cast.
// Else NULL. `narrowest` gets the dtype of the fewest bits on the way.
Tensor softmax_scores(Tensor node, kf_dtype *narrowest);
// The value that `op` leaves unchanged.
Bits reduction_identity(Op op, kf_dtype dtype);
