#include "graph/reference.h"

#include "graph/numbers.h"

#include "graph/opaque.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PARALLEL_FROM = 1 << 14, STEP = 1 << 12 };

enum { FAULT_KINDS = 4, FAULT_COLUMNS = 1 << 9, FAULT_LINES = 1 << 20 };

Fault fault_at(Fault kind, int line, int column) {
    int place = MIN(line, FAULT_LINES - 1) * FAULT_COLUMNS + MIN(column, FAULT_COLUMNS - 1);
    return (Fault)((FAULT_LINES * FAULT_COLUMNS - place) * FAULT_KINDS + (int)kind);
}

void report_fault(Fault fault) {
    if (fault == FAULT_NONE) return;
    const char *what = (int)fault % FAULT_KINDS == FAULT_INDEX ? "an index is out of range"
                                                               : "integer division by zero";
    if ((int)fault < FAULT_KINDS) fail(KF_FAULT, "%s", what);
    int place = FAULT_LINES * FAULT_COLUMNS - (int)fault / FAULT_KINDS;
    fail(KF_FAULT, "%s in a kernel, at line %d, column %d", what, place / FAULT_COLUMNS,
         place % FAULT_COLUMNS);
}

typedef struct {
    const Graph *graph;
    const kf_tensor *args;
    const int64_t *sizes;
    const Numbers *numbers; // NULL for plain elements
    Array *arrays;          // by node id
    atomic_int fault;
    Arena scratch;
} Evaluation;

// A walk over a node's positions, whose coordinates lie where expressions look for them.
typedef struct {
    Evaluation *evaluation;
    Tensor node;
    const Array *result, *args[3];
    int64_t begin, end;
    int64_t slots[MAX_SYMBOLS + KF_MAX_RANK];
} Walk;

static char *place(const Array *array, int64_t at) { return array->data + at * array->size; }
static Bits get(const Array *array, int64_t at) {
    return bits_load(array->dtype, place(array, at));
}

void array_unflatten(const Array *array, int64_t flat, int64_t *coords) {
    for (int d = array->rank - 1; d >= 0; d--) {
        coords[d] = flat % array->shape[d];
        flat /= array->shape[d];
    }
}

void array_advance(const Array *array, int64_t *coords) {
    for (int d = array->rank - 1; d >= 0 && ++coords[d] == array->shape[d]; d--) coords[d] = 0;
}

// Where a view reads its operand, or -1: out of range, where no choice can pick it, or at a fault.
static int64_t source_of(Walk *walk, Tensor view, int64_t at) {
    const Array *arrays = walk->evaluation->arrays, *source = &arrays[view->args[0]->id];
    int64_t flat = 0;
    for (int d = 0; d < source->rank; d++) {
        bool gathered = view->args[1] && d == view->gathered;
        int64_t coord = gathered ? (int64_t)get(&arrays[view->args[1]->id], at)
                                 : expr_evaluate(view->coords.at[d], walk->slots);
        if (coord < 0 || coord >= source->shape[d]) {
            if (gathered) walk->evaluation->fault = FAULT_INDEX;
            return -1;
        }
        flat = flat * source->shape[d] + coord;
    }
    return flat;
}

static char *argument_element(const kf_tensor *tensor, const int64_t *strides,
                              const int64_t *coords) {
    int64_t offset = 0;
    for (int d = 0; d < tensor->rank; d++) offset += coords[d] * strides[d];
    return (char *)tensor->data + offset * dtype_size(tensor->dtype);
}

// Whether `next` takes the place of `best` as the extreme. The first NaN is never displaced.
static bool displaces(Op op, kf_dtype dtype, Bits best, Bits next) {
    if (is_float(dtype) && isnan(bits_to_double(dtype, best))) return false;
    Bits order[] = {op == OP_MIN ? best : next, op == OP_MIN ? next : best};
    return !op_evaluate(OP_LE, KF_BOOL, dtype, order);
}

static Bits reduce(const Walk *walk, const int64_t *coords) {
    Tensor node = walk->node;
    const Array *source = walk->args[0];
    Array part = {.rank = source->rank, .count = 1};
    for (int d = 0; d < part.rank; d++) {
        part.shape[d] = node->reduced >> d & 1 ? source->shape[d] : 1;
        part.count *= part.shape[d];
    }
    kf_dtype dtype = is_float(source->dtype) ? KF_F64 : source->dtype;
    Bits total = reduction_identity(node->op, dtype), position = 0;
    int64_t within[KF_MAX_RANK] = {0};
    for (int64_t i = 0; i < part.count; i++, array_advance(&part, within)) {
        int64_t at = 0;
        for (int d = 0; d < part.rank; d++) at = at * source->shape[d] + coords[d] + within[d];
        Bits next = bits_cast(dtype, source->dtype, get(source, at));
        if (walk->args[1] && (i == 0 || displaces(node->op, dtype, total, next)))
            position = get(walk->args[1], at);
        total = op_evaluate(node->op, dtype, dtype, (Bits[]){total, next});
    }
    return walk->args[1] ? position : bits_cast(node->dtype, dtype, total);
}

int64_t array_row_start(const Array *operand, const int64_t *coords) {
    int64_t at = 0;
    for (int d = 0; d < operand->rank; d++)
        at = at * operand->shape[d] + (operand->shape[d] == 1 ? 0 : coords[d]);
    return at;
}

static Bits contract(const Walk *walk, const int64_t *coords) {
    const Array *a = walk->args[0], *b = walk->args[1];
    int64_t i = array_row_start(a, coords), j = array_row_start(b, coords),
            end = i + a->shape[a->rank - 1];
    if (!is_float(a->dtype)) {
        Bits total = 0;
        while (i < end) total += get(a, i++) * get(b, j++);
        return bits_from_int(a->dtype, (int64_t)total);
    }
    double total = 0;
    if (a->dtype == KF_F32)
        while (i < end) total += (double)((float *)a->data)[i++] * ((float *)b->data)[j++];
    else
        while (i < end) total += ((double *)a->data)[i++] * ((double *)b->data)[j++];
    return bits_from_double(a->dtype, total);
}

static Bits element(Walk *walk, int64_t at, const int64_t *strides) {
    Tensor node = walk->node;
    const kf_tensor *given = walk->evaluation->args + node->arg;
    const int64_t *coords = walk->slots + MAX_SYMBOLS;
    switch (node->kind) {
    case NODE_INPUT: return bits_load(node->dtype, argument_element(given, strides, coords));
    case NODE_SCALAR: return scalar_bits(&node->graph->args.items[node->arg], given);
    case NODE_CONST: return node->bits;
    case NODE_INDEX: return (Bits)expr_evaluate(node->index, walk->slots);
    case NODE_REDUCE: return reduce(walk, coords);
    case NODE_CONTRACT: return contract(walk, coords);
    default: break;
    }
    Bits operands[3] = {0};
    int arity = op_info[node->op].arity;
    for (int i = 0; i < arity; i++) operands[i] = get(walk->args[i], at);
    return op_evaluate(node->op, node->dtype, walk->args[arity - 1]->dtype, operands);
}

static bool only_moves(Tensor node) {
    return node->kind == NODE_VIEW || node->kind == NODE_CHOOSE || node->kind == NODE_CHECK ||
           node_stores(node);
}

static void move_element(Walk *walk, int64_t at) {
    Tensor node = walk->node;
    if (node->kind == NODE_CHECK && !get(walk->args[1], at))
        walk->evaluation->fault = FAULT_DIVISION;
    bool second = node->kind == NODE_CHOOSE && expr_evaluate(node->index, walk->slots) < 0;
    int64_t from = node->kind == NODE_VIEW ? source_of(walk, node, at) : at;
    if (from >= 0)
        memcpy(place(walk->result, at), place(walk->args[second], from),
               (size_t)walk->result->size);
}

static void fill_part(void *context) {
    Walk *walk = context;
    int64_t *coords = walk->slots + MAX_SYMBOLS, strides[KF_MAX_RANK] = {0};
    if (walk->node->kind == NODE_INPUT)
        tensor_strides(&walk->evaluation->args[walk->node->arg], strides);
    array_unflatten(walk->result, walk->begin, coords);
    const Numbers *numbers = walk->evaluation->numbers;
    const Array *result = walk->result;
    for (int64_t at = walk->begin; at < walk->end; at++, array_advance(result, coords)) {
        if (only_moves(walk->node))
            move_element(walk, at);
        else if (numbers)
            numbers->lift(result->dtype, element(walk, at, strides), place(result, at));
        else
            bits_store(result->dtype, place(result, at), element(walk, at, strides));
    }
}

static void store_update(Walk *walk) {
    const Array *values = walk->args[1], *result = walk->result;
    const Numbers *numbers = walk->evaluation->numbers;
    Tensor node = walk->node;
    int64_t *places = numbers && node->join
                          ? NEW_ARRAY(&walk->evaluation->scratch, int64_t, values->count + 1)
                          : NULL;
    for (int64_t i = 0; i < values->count; i++) {
        int64_t at = i;
        for (Tensor view = walk->node->args[2]; view != walk->node->args[0] && at >= 0;
             view = view->args[0]) {
            array_unflatten(&walk->evaluation->arrays[view->id], at, walk->slots + MAX_SYMBOLS);
            at = source_of(walk, view, at);
        }
        if (places)
            places[i] = at;
        else if (at >= 0 && node->join)
            bits_store(node->dtype, place(result, at),
                       join_bits(node->op, node->dtype, get(result, at), get(values, i)));
        else if (at >= 0)
            memcpy(place(result, at), place(values, i), (size_t)values->size);
    }
    if (places) numbers->join(numbers->context, node, walk->evaluation->arrays, places);
    arena_free(&walk->evaluation->scratch);
}

static void allocate(Array *array, Tensor node, const int64_t *sizes) {
    array->dtype = node->dtype;
    array->rank = node->shape.rank;
    array->count = 1;
    bool overflow = false;
    for (int d = 0; d < array->rank; d++) {
        array->shape[d] = expr_evaluate(node->shape.at[d], sizes);
        overflow |= __builtin_mul_overflow(array->count, array->shape[d], &array->count);
    }
    if (!overflow) array->data = calloc((size_t)MAX(array->count, 1), (size_t)array->size);
    if (!array->data) fail(KF_NO_RESOURCES, "out of memory in the reference evaluator");
}

// It fills its results' arrays. What it leaves unwritten is NaN or -1, so that this shows.
static void evaluate_call(Evaluation *evaluation, Tensor node) {
    const Opaque *call = node->call;
    const Numbers *numbers = evaluation->numbers;
    char *data[call->ports.count + 1];
    for (int i = 0; i < call->ports.count; i++) {
        const Port *port = &call->ports.items[i];
        data[i] = port->value ? evaluation->arrays[port->value->id].data : NULL;
        if (!port->written) continue;
        Array *result = &evaluation->arrays[port->result->id];
        result->size = numbers ? numbers->size : dtype_size(port->dtype);
        allocate(result, port->result, evaluation->sizes);
        if (numbers) continue;
        size_t bytes = (size_t)(result->count * result->size);
        data[i] = data[i] ? memcpy(result->data, data[i], bytes)
                          : memset(result->data, result->dtype == KF_BOOL ? 1 : 0xff, bytes);
    }
    if (numbers)
        numbers->compute(numbers->context, node, evaluation->arrays);
    else
        call->evaluate(call, data, evaluation->args, evaluation->sizes);
}

static void evaluate_node(Evaluation *evaluation, Tensor node) {
    if (node->call) evaluate_call(evaluation, node);
    if (node->call || node->kind == NODE_RESULT) return;
    Array *result = &evaluation->arrays[node->id];
    const Numbers *numbers = evaluation->numbers;
    result->size = numbers ? numbers->size : dtype_size(node->dtype);
    allocate(result, node, evaluation->sizes);
    Walk walk = {evaluation, node, result};
    memcpy(walk.slots, evaluation->sizes, (size_t)node->graph->symbols.count * sizeof(int64_t));
    for (int i = 0; i < 3; i++)
        if (node->args[i]) walk.args[i] = &evaluation->arrays[node->args[i]->id];
    if (numbers && node->args[0] && !only_moves(node)) {
        numbers->compute(numbers->context, node, evaluation->arrays);
        return;
    }
    if (node->kind == NODE_SCAN || node->kind == NODE_SORT) {
        evaluate_lines(node, walk.args[0], result, evaluation->sizes);
        return;
    }
    int64_t work = node->args[0] ? MAX(walk.args[0]->count, result->count) : result->count;
    int64_t step = node->reduced ? MAX(result->count / 64, 1) : STEP;
    atomic_int failed = KF_OK;
#pragma omp parallel for firstprivate(walk) if (work >= PARALLEL_FROM)
    for (int64_t begin = 0; begin < result->count; begin += step) {
        walk.begin = begin;
        walk.end = MIN(begin + step, result->count);
        if (attempt(fill_part, &walk) != KF_OK) failed = 1;
    }
    if (failed) fail(KF_BAD_INPUT, "an index does not fit in 64 bits");
    if (node_stores(node)) store_update(&walk);
    report_fault((Fault)evaluation->fault);
    if (numbers && only_moves(node)) numbers->moved(node, evaluation->arrays);
}

static bool is_wanted(const Evaluation *evaluation, const Arg *arg) {
    return evaluation->numbers ? is_result(arg) : arg_is_written(arg);
}

// Nodes that no result needs keep a last use of 0. An update looks through its target's views.
static void find_last_uses(Evaluation *evaluation) {
    const Graph *graph = evaluation->graph;
    Array *arrays = evaluation->arrays;
    EACH (arg, graph->args)
        if (is_wanted(evaluation, arg)) arrays[arg->node->id].last_use = graph->nodes.count;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        Tensor node = graph->nodes.items[id];
        if (node->call && arrays[id].last_use)
            EACH (port, node->call->ports)
                if (port->value) arrays[port->value->id].last_use = graph->nodes.count;
        for (int i = 0; i < 3 && arrays[id].last_use; i++) {
            if (!node->args[i]) continue;
            int *last_use = &arrays[node->args[i]->id].last_use;
            *last_use = MAX(*last_use, node->kind == NODE_VIEW && i == 1 ? graph->nodes.count : id);
        }
    }
}

static void evaluate_all(void *context) {
    Evaluation *evaluation = context;
    const Graph *graph = evaluation->graph;
    for (int a = 0; a < graph->param_count; a++)
        if (graph->args.items[a].role == KF_SCALAR)
            scalar_bits(&graph->args.items[a], &evaluation->args[a]);
    find_last_uses(evaluation);
    EACH (next, graph->nodes) {
        Tensor node = *next;
        if (!evaluation->arrays[node->id].last_use) continue;
        evaluate_node(evaluation, node);
        for (int i = 0; i < 3; i++) {
            Array *operand = node->args[i] ? &evaluation->arrays[node->args[i]->id] : NULL;
            if (!operand || operand->last_use != node->id) continue;
            free(operand->data);
            operand->data = NULL;
        }
    }
    for (int a = 0; a < graph->args.count; a++) {
        if (!is_wanted(evaluation, &graph->args.items[a])) continue;
        const Array *array = &evaluation->arrays[graph->args.items[a].node->id];
        if (evaluation->numbers) {
            evaluation->numbers->take(evaluation->numbers->context, a, array);
            continue;
        }
        int64_t coords[KF_MAX_RANK] = {0}, strides[KF_MAX_RANK] = {0};
        tensor_strides(&evaluation->args[a], strides);
        for (int64_t at = 0; at < array->count; at++, array_advance(array, coords))
            bits_store(array->dtype, argument_element(&evaluation->args[a], strides, coords),
                       get(array, at));
    }
}

void reference_run(const Graph *graph, const kf_tensor *args, const int64_t *sizes) {
    reference_run_on(NULL, graph, args, sizes);
}

void reference_run_on(const Numbers *numbers, const Graph *graph, const kf_tensor *args,
                      const int64_t *sizes) {
    Evaluation evaluation = {graph, args, sizes, numbers,
                             calloc((size_t)graph->nodes.count + 1, sizeof(Array))};
    if (!evaluation.arrays) fail(KF_NO_RESOURCES, "out of memory in the reference evaluator");
    kf_status status = attempt(evaluate_all, &evaluation);
    for (int id = 0; id < graph->nodes.count; id++) free(evaluation.arrays[id].data);
    free(evaluation.arrays);
    arena_free(&evaluation.scratch);
    propagate(status);
}
