// What a finding consists of: the worst element, and where the wrong ones lie.
#include "check/inquiry.h"
#include "check/interval.h"
#include "runtime/source.h"

#include <inttypes.h>
#include <string.h>

enum { MAP_ROWS = 40, MAP_COLUMNS = 96 };

json_t *sizes_json(const Case *test) {
    json_t *sizes = json_object();
    EACH (symbol, test->problem->graph->symbols)
        json_object_set_new(sizes, (*symbol)->name, json_integer(test->sizes[(*symbol)->slot]));
    return sizes;
}

// The wrong elements of one result.
typedef struct {
    const kf_tensor *tensor;
    int64_t count, poisoned, nan, first;
    // By dimension: their least and greatest coordinate, and what all distances are multiples of.
    int64_t lo[KF_MAX_RANK], hi[KF_MAX_RANK], period[KF_MAX_RANK];
    // The tensor as rows and columns, in cells: how many elements each has, and how many are wrong.
    int64_t rows, columns, size[MAP_ROWS][MAP_COLUMNS], wrong[MAP_ROWS][MAP_COLUMNS];
} Spread;

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

static void note_wrong(Spread *spread, int64_t at) {
    const kf_tensor *tensor = spread->tensor;
    size_t size = (size_t)dtype_size(tensor->dtype);
    char poison[sizeof(Bits)];
    memset(poison, poison_byte(tensor->dtype), sizeof poison);
    spread->poisoned += !memcmp((char *)tensor->data + (size_t)at * size, poison, size);
    spread->nan += isnan(bits_to_double(tensor->dtype, tensor_element(tensor, at))) != 0;
    bool first = !spread->count++;
    if (first) spread->first = at;
    for (int d = tensor->rank - 1; d >= 0; at /= tensor->shape[d--]) {
        int64_t coord = at % tensor->shape[d];
        if (first) spread->lo[d] = spread->hi[d] = coord;
        spread->period[d] =
            common_divisor(spread->period[d], MAX(coord - spread->lo[d], spread->lo[d] - coord));
        spread->lo[d] = MIN(spread->lo[d], coord);
        spread->hi[d] = MAX(spread->hi[d], coord);
    }
}

static Spread *find_spread(Trial *trial, Rule rule, Finding finding) {
    int arg = trial->verdict.wrong[finding].arg;
    Spread *spread = NEW(&trial->arena, Spread);
    const kf_tensor *tensor = spread->tensor = &trial->outcome.args[arg];
    spread->columns = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    spread->rows = tensor_count(tensor) / spread->columns;
    for (int64_t at = 0; at < spread->rows * spread->columns; at++) {
        int64_t row = at / spread->columns * MIN(spread->rows, MAP_ROWS) / spread->rows;
        int64_t column = at % spread->columns * MIN(spread->columns, MAP_COLUMNS) / spread->columns;
        spread->size[row][column]++;
        if (element_finding(&trial->test, &trial->outcome, rule, arg, at, &(double){0}) != finding)
            continue;
        spread->wrong[row][column]++;
        note_wrong(spread, at);
    }
    return spread;
}

// NULL if they lie all along dimension `d`, or are too few to tell.
static const char *place_along(Arena *arena, const Spread *spread, int d) {
    enum { SMALLEST_TILE = 4, LARGEST_TILE = 1024, PLENTY = 8 };
    int rank = spread->tensor->rank;
    int64_t size = spread->tensor->shape[d], lo = spread->lo[d], hi = spread->hi[d],
            period = spread->period[d];
    const char *unit = rank == 1       ? "element"
                       : d == rank - 1 ? "column"
                       : d == rank - 2 ? "row"
                                       : "slice";
    const char *of = d < rank - 2 ? formatted(arena, " of dimension %d", d) : "";
    if (size == 1) return NULL;
    if (lo == size - 1 || hi == 0)
        return formatted(arena, "the %s %s%s", hi ? "last" : "first", unit, of);
    if (lo == hi) return formatted(arena, "%s %" PRId64 "%s", unit, lo, of);
    if (period > 1 && spread->count >= PLENTY)
        return formatted(arena, "%ss%s %" PRId64 " apart, from %" PRId64, unit, of, period, lo);
    for (int64_t tile = LARGEST_TILE; tile >= SMALLEST_TILE; tile /= 2) {
        if (lo && lo == (size - 1) / tile * tile && (tile <= 32 || size - lo > tile / 2))
            return formatted(arena, "the last tile of %" PRId64 " %ss%s, from %" PRId64, tile, unit,
                             of, lo);
    }
    if (hi - lo + 1 > size / 8 * 7 && (spread->count < size || hi - lo + 1 == size)) return NULL;
    return formatted(arena, "%ss %" PRId64 " to %" PRId64 "%s", unit, lo, hi, of);
}

static const char *place_in_words(Arena *arena, const Spread *spread) {
    int64_t count = tensor_count(spread->tensor);
    if (spread->count == count) return "everywhere";
    if (!spread->count) return "all over";
    if (spread->first + spread->count == count && spread->count % spread->columns &&
        spread->count > spread->columns)
        return formatted(arena, "the last %" PRId64 " elements in memory", spread->count);
    Text text = {arena};
    for (int d = 0; d < spread->tensor->rank; d++) {
        const char *place = place_along(arena, spread, d);
        if (place) text_printf(&text, "%s%s", text.length ? " and " : "", place);
    }
    return text.length ? text.chars : "scattered";
}

// A string for each row of cells: '.' where all is right, else from '1' to '9' by the wrong share.
static json_t *map_json(const Spread *spread) {
    json_t *cells = json_array();
    for (int64_t row = 0; row < MIN(spread->rows, MAP_ROWS); row++) {
        char line[MAP_COLUMNS + 1] = {0};
        for (int64_t column = 0; column < MIN(spread->columns, MAP_COLUMNS); column++) {
            int64_t wrong = spread->wrong[row][column];
            line[column] = (char)(wrong ? '1' + 8 * wrong / spread->size[row][column] : '.');
        }
        json_array_append_new(cells, json_string(line));
    }
    return json_pack("{s:I, s:I, s:o}", "rows", (json_int_t)spread->rows, "columns",
                     (json_int_t)spread->columns, "cells", cells);
}

static const char *number_text(Arena *arena, kf_dtype dtype, Number number) {
    return element_text(arena, dtype, number_bits(dtype, number));
}

static json_t *mismatch_json(Trial *trial, Rule rule, Finding finding, bool mapped) {
    Arena *arena = &trial->arena;
    Mismatch wrong = trial->verdict.wrong[finding];
    const Spread *spread = find_spread(trial, rule, finding);
    const kf_tensor *tensor = spread->tensor;
    const Bound *bound = &trial->test.expected[wrong.arg][wrong.worst];
    kf_dtype dtype = tensor->dtype;
    json_t *allowed = rule.kind != RULE_BOUNDS
                          ? NULL
                          : json_pack("[s, s]", number_text(arena, dtype, bound->lo),
                                      number_text(arena, dtype, bound->hi));
    return json_pack("{s:s, s:o, s:I, s:I, s:I, s:s, s:{s:o, s:s, s:s, s:o*}, s:o*}", "tensor",
                     trial->test.problem->graph->args.items[wrong.arg].name, "shape",
                     json_loads(shape_text(arena, tensor), 0, NULL), "wrong",
                     (json_int_t)wrong.count, "unwritten", (json_int_t)spread->poisoned, "nan",
                     (json_int_t)(spread->nan - (is_float(dtype) ? spread->poisoned : 0)), "where",
                     place_in_words(arena, spread), "worst", "at",
                     json_loads(position_text(arena, tensor, wrong.worst), 0, NULL), "expected",
                     number_text(arena, dtype, bound->value), "got",
                     element_text(arena, dtype, tensor_element(tensor, wrong.worst)), "allowed",
                     allowed, "map", mapped ? map_json(spread) : NULL);
}

// The inputs themselves, where they are few enough to read.
static json_t *inputs_json(Trial *trial) {
    enum { READABLE = 8 };
    const Graph *graph = trial->test.problem->graph;
    json_t *inputs = json_object();
    for (int a = 0; a < graph->param_count; a++) {
        const kf_tensor *tensor = &trial->test.args[a];
        if (tensor_count(tensor) > READABLE || graph->args.items[a].symbol) continue;
        json_t *values = json_array();
        for (int64_t at = 0; at < tensor_count(tensor); at++)
            json_array_append_new(values, json_string(element_text(&trial->arena, tensor->dtype,
                                                                   tensor_element(tensor, at))));
        json_object_set_new(inputs, graph->args.items[a].name, values);
    }
    return inputs;
}

json_t *finding_json(Trial *trial, Rule rule, Finding finding, bool mapped) {
    const Outcome *outcome = &trial->outcome;
    const Arg *args = trial->test.problem->graph->args.items;
    json_t *json =
        json_pack("{s:s, s:s, s:o, s:o}", "kind", finding_name(finding), "suite", trial->test.suite,
                  "sizes", sizes_json(&trial->test), "inputs", inputs_json(trial));
    if (finding == FINDING_FAULT)
        json_object_set_new(json, "message", text_json(outcome->fault));
    else if (finding == FINDING_FENCE || finding == FINDING_INPUT)
        json_object_set_new(
            json, "tensor",
            json_string(args[finding == FINDING_FENCE ? outcome->fenced : outcome->changed].name));
    else
        json_object_update_new(json, mismatch_json(trial, rule, finding, mapped));
    return json;
}

NamedTensor *trial_tensors(Trial *trial, int *count) {
    Arena *arena = &trial->arena;
    const Graph *graph = trial->test.problem->graph;
    VEC(NamedTensor) tensors = {0};
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        kf_tensor got = trial->outcome.args[a], expected = got;
        if (a < graph->param_count)
            PUSH(arena, tensors, (NamedTensor){arg->name, trial->test.args[a]});
        if (!is_result(arg)) continue;
        tensor_allocate(arena, &expected);
        for (int64_t at = 0; at < tensor_count(&got); at++)
            tensor_set(&expected, at, number_bits(arg->dtype, trial->test.expected[a][at].value));
        const char *name =
            formatted(arena, "%s%s", arg->name, arg->role == KF_MUT ? ".updated" : "");
        PUSH(arena, tensors, (NamedTensor){formatted(arena, "expected.%s", name), expected});
        if (!trial->outcome.fault)
            PUSH(arena, tensors, (NamedTensor){formatted(arena, "got.%s", name), got});
    }
    *count = tensors.count;
    return tensors.items;
}
