// The suites: one table, the same for every graph. docs/check.md says what each is for.
#include "base/spelling.h"
#include "check/oracle.h"
#include "check/recipe.h"

#include <math.h>
#include <string.h>

enum { SMALL = 1 << 15, MEDIUM = 1 << 18, LARGE = 1 << 20, ENOUGH = 1 << 12, RETRIES = 4 };
enum { TINY = 64, SEEDS = 48 };

// clang-format off
#define ALIGNED    {128, 64, 32, SMALL, ENOUGH}
#define ODD        {131, 67, 53, SMALL, ENOUGH}
#define SHORT      {5, 67, 53, SMALL, ENOUGH}
#define SQUARE     {261, 261, 1, MEDIUM}
#define FEW        {1, 13, 5, SMALL}
#define WIDE       {1061, 19, 3, SMALL}
// clang-format on

typedef enum {
    ONCE,
    EACH_EDGE,  // each free size in turn, at each of `edges`
    EACH_UNIT,  // each free size in turn is 1
    EACH_EMPTY, // each reduced size in turn is 0
    EACH_FEW,   // lines of 1, 2, 3 and 4, which unrolled loops treat apart
    EACH_INPUT, // each float tensor in turn, if there are several
    OFTEN,      // with many seeds, if it is tiny
    TWICE,      // after a call with other values
    IF_REDUCES, // but does not contract
    IF_CONTRACTS,
    UNLESS_CONTRACTS,
} Repeat;

typedef struct {
    const char *suite;
    Shape shape;
    Recipe recipe;
    Repeat repeat;
} Row;

#define PATTERNED INTEGERS_PATTERNED

static const Row rows[] = {
    {"aligned", ALIGNED, {pattern_normal, 1}},
    {"aligned", {1024, 4, 32, SMALL}, {pattern_probing, 8}},
    {"misaligned", ODD, {pattern_normal, 1}},
    {"misaligned", WIDE, {pattern_probing, 8}},
    {"uniform", ALIGNED, {pattern_uniform, 1}},
    {"uniform", ODD, {pattern_uniform, 1}},
    {"signed", SHORT, {pattern_normal, 1}},
    {"signed", ODD, {pattern_normal, 3}},
    {"size-1", {1, 1, 1, SMALL}, {pattern_normal, 1}},
    {"size-1", {37, 35, 33, SMALL}, {pattern_probing, 8}, EACH_UNIT},
    {"size-0", {1, 35, 33, SMALL}, {pattern_normal, 1}, EACH_EMPTY},
    {"thresholds", ODD, {pattern_thresholds, 1, PATTERNED}},
    {"thresholds", SHORT, {pattern_thresholds, 0, PATTERNED}},
    {"sweep", ODD, {pattern_spread, 8, PATTERNED}},
    {"sweep", SHORT, {pattern_spread, 128, PATTERNED}},
    {"sweep", SHORT, {pattern_magnitudes, 12, PATTERNED}},
    {"sweep", SHORT, {pattern_magnitudes, 60, INTEGERS_WIDE}},
    {"sweep", SHORT, {pattern_scaled_lines, 56}},
    {"sweep", ODD, {pattern_scaled_lines, 20}},
    {"sweep", WIDE, {pattern_scaled_lines, 56}, IF_REDUCES},
    {"large", ODD, {pattern_normal, 100, INTEGERS_WIDE}},
    {"large", SHORT, {pattern_normal, 1e4}},
    {"large", SHORT, {pattern_normal, 1e9}},
    {"large", SHORT, {pattern_normal, 1e17}},
    {"large", WIDE, {pattern_normal, 1e4}, IF_REDUCES},
    {"small", ODD, {pattern_normal, 1e-3}},
    {"small", SHORT, {pattern_normal, 1e-8}},
    {"small", SHORT, {pattern_normal, 1e-17}},
    {"small", FEW, {pattern_scaled_lines, 56}, EACH_FEW},
    {"positive", ODD, {pattern_shifted, 1, PATTERNED}},
    {"positive", SHORT, {pattern_offset, 1000, PATTERNED}},
    {"positive", SHORT, {pattern_shifted, 1e6, PATTERNED}},
    {"positive", SHORT, {pattern_shifted, 1e36}},
    {"positive", WIDE, {pattern_shifted, 1e32}, IF_REDUCES},
    {"positive", FEW, {pattern_shifted, 1e36}, EACH_FEW},
    {"negative", ODD, {pattern_shifted, -1, PATTERNED}},
    {"negative", SHORT, {pattern_offset, -1000, PATTERNED}},
    {"negative", SHORT, {pattern_shifted, -1e6, PATTERNED}},
    {"negative", SHORT, {pattern_shifted, -1e36}},
    {"negative", WIDE, {pattern_shifted, -1e32}, IF_REDUCES},
    {"negative", FEW, {pattern_shifted, -1e36}, EACH_FEW},
    {"extremes", SHORT, {pattern_subnormal, 0}},
    {"extremes", ODD, {pattern_subnormal, 1}},
    {"extremes", WIDE, {pattern_subnormal, 0}, IF_REDUCES},
    {"extremes", FEW, {pattern_subnormal, 0}, EACH_FEW},
    {"extremes", SHORT, {pattern_topmost}},
    {"extremes", FEW, {pattern_topmost}, EACH_FEW},
    {"mixed", SHORT, {pattern_one_scaled, 1}, EACH_INPUT},
    {"mixed", SHORT, {pattern_one_scaled, -1}, EACH_INPUT},
    {"spikes", ODD, {pattern_spiked, 1000, PATTERNED}},
    {"spikes", WIDE, {pattern_spiked, 1000, PATTERNED}},
    {"spikes", ODD, {pattern_rimmed, 100, PATTERNED}},
    {"spikes", SQUARE, {pattern_diagonal, 1000, PATTERNED}, IF_REDUCES},
    {"dips", ODD, {pattern_spiked, -1000, PATTERNED}},
    {"dips", WIDE, {pattern_spiked, -1000, PATTERNED}},
    {"dips", ODD, {pattern_rimmed, -100, PATTERNED}},
    {"dips", SQUARE, {pattern_diagonal, -1000, PATTERNED}, IF_REDUCES},
    {"position", ODD, {pattern_ramp, 4}},
    {"position", WIDE, {pattern_ramp, -400}},
    {"position", ODD, {pattern_numbered, 1, PATTERNED}},
    {"beyond-f16", SHORT, {pattern_shifted, 65536}},
    {"beyond-f16", SHORT, {pattern_spread, 1000}},
    {"beyond-f16", ODD, {pattern_off_grid, 10}},
    {"beyond-f16", SHORT, {pattern_off_grid, 7}},
    {"beyond-f16", WIDE, {pattern_off_grid, 10}, IF_REDUCES},
    {"ties", ODD, {pattern_tied, 2, PATTERNED}},
    {"ties", WIDE, {pattern_tied, 40, PATTERNED}},
    {"ties", SHORT, {pattern_zeros, 0, PATTERNED}},
    {"ties", SHORT, {pattern_level_lines, 4, PATTERNED}},
    {"ties", WIDE, {pattern_level_lines, 4, PATTERNED}, IF_REDUCES},
    {"ties", {531, 61, 2, MEDIUM}, {pattern_tied, 60, PATTERNED}, IF_REDUCES},
    {"short-sums", ODD, {pattern_sparse, 2, PATTERNED}},
    {"short-sums", WIDE, {pattern_sparse, 6, PATTERNED}},
    {"tails", {7, 1, 1, SMALL}, {pattern_assorted, 0, PATTERNED}, OFTEN},
    {"second-call", ODD, {pattern_normal, 1}, TWICE},
    {"nonfinite", SHORT, {pattern_nonfinite, NAN}},
    {"nonfinite", SHORT, {pattern_nonfinite, INFINITY}},
    {"nonfinite", SHORT, {pattern_nonfinite, -INFINITY}},
    {"aspect", {33, 97, 35, SMALL}, {pattern_probing, 8}},
    {"aspect", {33, 35, 97, SMALL}, {pattern_probing, 8}},
    {"aspect", {65, 65, 65, MEDIUM}, {pattern_probing, 8}},
    {"aspect", {7, 261, 133, MEDIUM}, {pattern_probing, 8}},
    {"aspect", {7, 133, 261, MEDIUM}, {pattern_probing, 8}},
    {"aspect", {37, 293, 2, MEDIUM}, {pattern_probing, 8}, UNLESS_CONTRACTS},
    {"edges", {7, 5, 3, MEDIUM}, {pattern_probing, 8}, EACH_EDGE},
    {"long-sums", WIDE, {pattern_whole, 15, PATTERNED}},
    {"long-sums", {65537, 2, 2, LARGE}, {pattern_whole, 15, PATTERNED}, IF_REDUCES},
    {"long-sums", {65537, 2, 1, LARGE}, {pattern_sparse, 6, PATTERNED}, IF_REDUCES},
    {"long-sums", {16411, 2, 2, MEDIUM}, {pattern_uniform, 1}, IF_REDUCES},
    {"long-sums", {8209, 2, 3, MEDIUM}, {pattern_whole, 15, PATTERNED}, IF_CONTRACTS},
    {"large-shape", {4097, 127, 2, LARGE}, {pattern_probing, 8}, UNLESS_CONTRACTS},
    {"large-shape", {1027, 515, 259, 9L * LARGE}, {pattern_normal, 1}, IF_CONTRACTS},
};

// Both sides of a vector, a warp, a tile and a block.
static const int64_t edges[] = {2,   3,   4,   5,   8,    9,    15,   16,   17,  30,
                                31,  32,  33,  63,  64,   65,   127,  128,  129, 255,
                                256, 257, 511, 513, 1023, 1024, 1025, 2049, 4097};

static bool is_open_tensor(const Problem *problem, int a) {
    return problem->graph->args.items[a].role != KF_SCALAR && !problem->inputs[a].pinned.data;
}

static bool anything_varies(const Problem *problem) {
    const Graph *graph = problem->graph;
    EACH (symbol, graph->symbols)
        if (!problem->fixed.known[(*symbol)->slot]) return true;
    for (int a = 0; a < graph->param_count; a++) {
        const Arg *arg = &graph->args.items[a];
        bool settled = arg->symbol || (arg->has_default && !problem->inputs[a].range.given);
        if (!problem->inputs[a].pinned.data && !settled) return true;
    }
    return false;
}

static Case new_case(const Problem *problem, const char *suite, int64_t *sizes,
                     const Recipe *recipe, uint64_t number) {
    uint64_t seed = random_bits(&(Random){random_bits(&(Random){problem->seed}) + number});
    bool ordinary = recipe->pattern == pattern_uniform || recipe->pattern == pattern_normal;
    return (Case){problem,
                  suite,
                  sizes,
                  sizes_cost(problem->graph, sizes),
                  !isfinite(recipe->amount),
                  ordinary && recipe->amount == 1,
                  recipe,
                  seed};
}

// A case that another already is, but for its seed, is left out.
static Case *add_case(Arena *arena, const Problem *problem, Cases *cases, const Row *row,
                      const Recipe *recipe, const Atom *focus, int64_t edge) {
    int64_t *sizes = sizes_near(arena, problem, row->shape, focus, edge, cases->count);
    if (!sizes) return NULL;
    size_t bytes = (size_t)problem->graph->symbols.count * sizeof *sizes;
    EACH (other, *cases) {
        bool alike =
            other->recipe->pattern == recipe->pattern && other->recipe->amount == recipe->amount;
        if (alike && row->repeat != TWICE && row->repeat != OFTEN &&
            !memcmp(other->sizes, sizes, bytes))
            return NULL;
    }
    PUSH(arena, *cases, new_case(problem, row->suite, sizes, recipe, (uint64_t)cases->count));
    return &cases->items[cases->count - 1];
}

static void add_for_each_input(Arena *arena, const Problem *problem, Cases *cases, const Row *row) {
    enum { MOST_INPUTS = 4 };
    const Graph *graph = problem->graph;
    VEC(int) inputs = {0};
    for (int a = 0; a < graph->param_count && inputs.count < MOST_INPUTS; a++)
        if (is_open_tensor(problem, a) && is_float(graph->args.items[a].dtype))
            PUSH(arena, inputs, a);
    if (inputs.count < 2) return;
    EACH (a, inputs) {
        Recipe *recipe = arena_copy(arena, &row->recipe, sizeof *recipe);
        recipe->amount *= *a + 1;
        add_case(arena, problem, cases, row, recipe, NULL, 0);
    }
}

// Only where the function allows it, and something is left to compute.
static void add_empty(Arena *arena, const Problem *problem, Cases *cases, const Row *row,
                      int slot) {
    const Graph *graph = problem->graph;
    int64_t *sizes = sizes_near(arena, problem, row->shape, NULL, 0, 1);
    if (!sizes || !problem->survey->reduced[slot] || problem->sizes[slot].range.lo > 0) return;
    sizes[slot] = 0;
    if (!sizes_are_met(graph, sizes)) return;
    EACH (arg, graph->args)
        for (int d = 0; d < arg->shape.rank && is_result(arg); d++)
            if (!size_value(arg->shape.at[d], sizes)) return;
    PUSH(arena, *cases, new_case(problem, row->suite, sizes, &row->recipe, (uint64_t)cases->count));
    cases->items[cases->count - 1].empty = true;
}

static void add_row(Arena *arena, const Problem *problem, Cases *cases, const Row *row) {
    const Survey *survey = problem->survey;
    if ((row->repeat == IF_REDUCES && (!survey->reduces || survey->contracts)) ||
        (row->repeat == IF_CONTRACTS && !survey->contracts) ||
        (row->repeat == UNLESS_CONTRACTS && survey->contracts))
        return;
    if (row->repeat == EACH_INPUT) {
        add_for_each_input(arena, problem, cases, row);
    } else if (row->repeat == EACH_EMPTY) {
        EACH (symbol, problem->graph->symbols)
            if (size_is_free(problem, *symbol))
                add_empty(arena, problem, cases, row, (*symbol)->slot);
    } else if (row->repeat == OFTEN) {
        const Case *added = add_case(arena, problem, cases, row, &row->recipe, NULL, 0);
        for (int i = 1; i < SEEDS && added && added->work <= TINY; i++)
            added = add_case(arena, problem, cases, row, &row->recipe, NULL, 0);
    } else if (row->repeat == EACH_FEW) {
        for (Row few = *row; few.shape.along <= 4 && survey->reduces; few.shape.along++)
            add_case(arena, problem, cases, &few, &row->recipe, NULL, 0);
    } else if (row->repeat == EACH_EDGE || row->repeat == EACH_UNIT) {
        for (int e = 0; e < (row->repeat == EACH_EDGE ? COUNT_OF(edges) : 1); e++)
            EACH (symbol, problem->graph->symbols)
                if (size_is_free(problem, *symbol))
                    add_case(arena, problem, cases, row, &row->recipe, *symbol,
                             row->repeat == EACH_EDGE ? edges[e] : 1);
    } else {
        Case *added = add_case(arena, problem, cases, row, &row->recipe, NULL, 0);
        if (added && row->repeat == TWICE) added->twice = true;
    }
}

static _Noreturn void refuse_sizes(void) {
    fail(KF_BAD_INPUT,
         "found no sizes that meet both the function's requirements and those stated");
}

Cases derive_cases(Arena *arena, const Problem *problem) {
    problem_check_fixed(problem);
    Cases cases = {0};
    if (anything_varies(problem)) {
        for (int r = 0; r < COUNT_OF(rows); r++) add_row(arena, problem, &cases, &rows[r]);
    } else if (add_case(arena, problem, &cases, rows, &rows->recipe, NULL, 0)) {
        cases.items->suite = "given";
        PUSH(arena, cases, cases.items[0]);
        cases.items[1].suite = "second-call";
        cases.items[1].twice = true;
    }
    if (!cases.count) refuse_sizes();
    return cases;
}

Cases plain_cases(Arena *arena, const Problem *problem, int count) {
    static const Recipe uniform = {pattern_uniform, 1};
    int64_t *sizes = sizes_near(arena, problem, (Shape){1024, 64, 64, MEDIUM}, NULL, 0, 0);
    if (!sizes) refuse_sizes();
    Cases cases = {0};
    for (int i = 0; i < count; i++)
        PUSH(arena, cases, new_case(problem, "plain", sizes, &uniform, ~(uint64_t)i));
    return cases;
}

static const char *suite_names(Arena *arena) {
    Text names = {arena};
    for (int r = 0; r < COUNT_OF(rows); r++)
        if (!r || strcmp(rows[r].suite, rows[r - 1].suite) != 0)
            text_printf(&names, "%s ", rows[r].suite);
    return formatted(arena, "%sgiven", text_string(&names));
}

static const char *joined_suites(Arena *arena, Words suites) {
    Text text = {arena};
    EACH (name, suites) {
        if (!word_among(*name, suite_names(arena)))
            refuse_choice(arena, "suite", *name, suite_names(arena));
        text_printf(&text, "%s%s", text.length ? " " : "", *name);
    }
    return text_string(&text);
}

Cases cases_of_suites(Arena *arena, Cases all, Words only, Words skipped) {
    const char *wanted = joined_suites(arena, only), *unwanted = joined_suites(arena, skipped);
    Cases cases = {0};
    EACH (test, all)
        if ((!*wanted || word_among(test->suite, wanted)) && !word_among(test->suite, unwanted))
            PUSH(arena, cases, *test);
    if (!cases.count)
        fail(KF_BAD_INPUT, "with these sizes and inputs, the chosen suites have no case");
    return cases;
}

// ---- Preparing ----

typedef struct {
    Arena *arena;
    Case *test;
} Preparation;

static void consult_oracle(void *context) {
    const Preparation *p = context;
    p->test->expected = oracle_run(p->arena, p->test->problem->graph, p->test->args, p->test->sizes,
                                   is_extreme(p->test->recipe) ? LEEWAY_GRADUAL : LEEWAY_ANY);
}

bool case_consult(Arena *arena, Case *test) {
    kf_status status = attempt(consult_oracle, &(Preparation){arena, test});
    if (status != KF_FAULT) propagate(status);
    return status == KF_OK;
}

bool case_prepare(Arena *arena, Case *test) {
    for (int retry = 0; retry < RETRIES; retry++) {
        make_inputs(arena, test, retry);
        if (case_consult(arena, test)) return true;
    }
    return false;
}
