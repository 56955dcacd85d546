// How a case is made: what the graph tells about its inputs, a shape, and a pattern of values.
#pragma once

#include "base/random.h"
#include "check/check.h"

// Fails if a fixed size is not what was stated of it.
void problem_check_fixed(const Problem *problem);

// ---- survey.c ----

typedef VEC(double) Landmarks;

typedef struct {
    uint32_t along;      // the dimensions that are reduced, or else the last
    Landmarks landmarks; // values at which something downstream changes its behaviour
} InputFacts;

typedef struct Survey {
    InputFacts *inputs; // by parameter
    bool *reduced;      // by symbol slot
    bool reduces, contracts;
} Survey;

const Survey *survey_graph(Arena *arena, const Graph *graph);

// ---- shapes.c ----

typedef struct {
    int64_t along;         // for sizes that are reduced, or else for the innermost
    int64_t first, second; // for the two innermost of the others
    int64_t budget;        // in elements. Sizes shrink to fit it
    int64_t least;         // and grow to reach this
} Shape;

// The free sizes: those that a case may choose.
bool size_is_free(const Problem *problem, const Atom *symbol);
// Sizes as near to `shape` as the graph and the problem allow, or NULL. If there is a `focus`, that
// symbol is `edge` and keeps its value. `turn` varies the integer scalars.
int64_t *sizes_near(Arena *arena, const Problem *problem, Shape shape, const Atom *focus,
                    int64_t edge, int turn);
// Moves sizes to the nearest that are allowed, if it finds any.
bool sizes_settle(const Problem *problem, int64_t *sizes);
// The largest tensor's elements. Products count too, at a discount.
double sizes_cost(const Graph *graph, const int64_t *sizes);

// ---- patterns.c ----

// An element. A line is the elements that are reduced together.
typedef struct {
    Random random;
    uint64_t seed; // the same for all inputs of a case
    int arg;
    kf_dtype dtype;
    int64_t at, count, line, lines, place, length;
    double amount;
    const Landmarks *landmarks;
} Spot;

// clang-format off
#define FOR_EACH_PATTERN(X)                                                                        \
    X(uniform) X(normal) X(shifted) X(offset) X(spiked) X(probing)                                 \
    X(rimmed) X(ramp) X(numbered) X(thresholds) X(spread) X(magnitudes)                            \
    X(scaled_lines) X(one_scaled) X(off_grid) X(tied) X(zeros) X(level_lines)                      \
    X(sparse) X(whole) X(nonfinite) X(subnormal) X(topmost) X(diagonal)                            \
    X(assorted)
// clang-format on

#define AS_PATTERN(name) double pattern_##name(Spot *spot);
FOR_EACH_PATTERN(AS_PATTERN)

// ---- values.c ----

typedef enum { INTEGERS_USUAL, INTEGERS_PATTERNED, INTEGERS_WIDE } Integers;

typedef struct Recipe {
    double (*pattern)(Spot *spot);
    double amount;
    Integers integers; // what those get that are not indices
} Recipe;

// These alone are held to gradual underflow.
static inline bool is_extreme(const Recipe *recipe) {
    return recipe && (recipe->pattern == pattern_subnormal || recipe->pattern == pattern_topmost);
}

// Fills `test->args`. Each `retry` narrows the indices, for graphs that compute with them.
void make_inputs(Arena *arena, Case *test, int retry);
