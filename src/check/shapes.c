// Turns a suite's wish for a shape into sizes that this graph and this user allow.
#include "check/recipe.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PRODUCTS_PER_ELEMENT = 16, SETTLING_ROUNDS = 8 };

static double count_of(const Dims *shape, const int64_t *sizes) {
    double count = 1;
    for (int d = 0; d < shape->rank; d++) count *= (double)size_value(shape->at[d], sizes);
    return count;
}

double sizes_cost(const Graph *graph, const int64_t *sizes) {
    double cost = 1;
    EACH (next, graph->nodes) {
        Tensor node = *next;
        double count = count_of(&node->shape, sizes);
        cost = fmax(cost, count);
        if (node->kind != NODE_CONTRACT) continue;
        const Expr *length = node->args[0]->shape.at[node->shape.rank - 1];
        cost = fmax(cost, count * (double)size_value(length, sizes) / PRODUCTS_PER_ELEMENT);
    }
    return cost;
}

// An integer scalar that no tensor's shape depends on, such as a position.
static bool is_offset(const Graph *graph, const Atom *symbol) {
    EACH (arg, graph->args)
        for (int d = 0; d < arg->shape.rank; d++)
            if (expr_uses(arg->shape.at[d], symbol)) return false;
    return true;
}

bool size_is_free(const Problem *problem, const Atom *symbol) {
    return !problem->fixed.known[symbol->slot] && !is_offset(problem->graph, symbol);
}

// The nearest multiple within the range, or else one outside it.
static int64_t allowed_near(const Problem *problem, const Atom *symbol, int64_t value) {
    const SizeLimits *limits = &problem->sizes[symbol->slot];
    double step = (double)MAX(limits->multiple, 1), steps = rint((double)value / step);
    double lo = fmax((double)symbol->lo, is_offset(problem->graph, symbol) ? -0x1p62 : 1);
    double hi = fmin((double)symbol->hi, 0x1p62);
    if (limits->range.given) {
        lo = fmax(lo, limits->range.lo);
        hi = fmin(hi, limits->range.hi);
    }
    if (ceil(lo / step) > floor(hi / step))
        fail(KF_BAD_INPUT, "no value of '%s' meets what was stated of it", symbol->name);
    return (int64_t)(fmin(fmax(steps, ceil(lo / step)), floor(hi / step)) * step);
}

static bool snap(const Problem *problem, int64_t *sizes) {
    bool moved = false;
    EACH (symbol, problem->graph->symbols) {
        int slot = (*symbol)->slot;
        int64_t value = problem->fixed.known[slot] ? problem->fixed.values[slot]
                                                   : allowed_near(problem, *symbol, sizes[slot]);
        moved |= value != sizes[slot];
        sizes[slot] = value;
    }
    return moved;
}

bool sizes_settle(const Problem *problem, int64_t *sizes) {
    size_t bytes = (size_t)problem->graph->symbols.count * sizeof *sizes;
    Sizes trial = problem->fixed;
    snap(problem, sizes);
    for (int round = 0; round < SETTLING_ROUNDS; round++) {
        memcpy(trial.values, sizes, bytes);
        bool met = sizes_repair(problem->graph, &trial);
        memcpy(sizes, trial.values, bytes);
        if (!snap(problem, sizes)) return met;
    }
    return false;
}

// The offsets go in turn to 0, as far as they can, and somewhere between.
static void move_offsets(const Problem *problem, int64_t *sizes, int turn) {
    const Graph *graph = problem->graph;
    int64_t reach = 1;
    EACH (arg, graph->args)
        for (int d = 0; d < arg->shape.rank; d++)
            reach = MAX(reach, size_value(arg->shape.at[d], sizes));
    EACH (symbol, graph->symbols) {
        int64_t *value = &sizes[(*symbol)->slot], good = *value;
        if (problem->fixed.known[(*symbol)->slot] || !is_offset(graph, *symbol)) continue;
        int64_t wanted = turn % 3 == 0 ? reach : turn % 3 == 1 ? 0 : (reach + turn) / 3 % reach;
        turn /= 3;
        for (int64_t step = wanted - good; step; step /= 2) {
            *value = allowed_near(problem, *symbol, good + step);
            if (sizes_are_met(graph, sizes)) good = *value;
            if (good == wanted) break;
            if (step % 2 && llabs(step) > 1) step += step > 0 ? 1 : -1;
        }
        *value = good;
    }
}

// Returns the symbols that take `shape.along`.
static bool *assign(Arena *arena, const Problem *problem, Shape shape, int64_t *sizes) {
    const Graph *graph = problem->graph;
    bool *along = NEW_ARRAY(arena, bool, graph->symbols.count);
    VEC(int) kept = {0};
    int reduced = 0;
    EACH (symbol, graph->symbols) {
        int slot = (*symbol)->slot;
        sizes[slot] = 1;
        if (!size_is_free(problem, *symbol)) continue;
        along[slot] = problem->survey->reduced[slot];
        // Equal sizes would hide one taken for another.
        if (along[slot])
            sizes[slot] =
                shape.along - (shape.along > 8 ? (shape.along % 8 ? 2 : 32) * (reduced++ % 3) : 0);
        if (!along[slot]) PUSH(arena, kept, slot);
    }
    if (!problem->survey->reduces && kept.count) {
        along[kept.items[--kept.count]] = true;
        sizes[kept.items[kept.count]] = shape.along;
    }
    for (int i = 0; i < kept.count; i++)
        sizes[kept.items[i]] = i < kept.count - 2                      ? MIN(2 + i % 2, shape.first)
                               : i == kept.count - 1 && kept.count > 1 ? shape.second
                                                                       : shape.first;
    return along;
}

// Halves the largest size that can be halved. One that is odd stays odd. Sizes along the lines go
// last, unless there are several.
static bool shrink_one(const Problem *problem, int64_t *sizes, const bool *along,
                       const Atom *focus) {
    const Atom *chosen = NULL;
    int64_t best = 0, smaller = 0;
    int lines = 0;
    EACH (symbol, problem->graph->symbols) lines += along[(*symbol)->slot];
    EACH (symbol, problem->graph->symbols) {
        int64_t size = sizes[(*symbol)->slot];
        if (*symbol == focus || !size_is_free(problem, *symbol)) continue;
        int64_t half = allowed_near(problem, *symbol, size / 2 | (size > 3 ? size & 1 : 0));
        int64_t rank = size <= 3 ? size : along[(*symbol)->slot] && lines == 1 ? 4 : size + 1;
        if (half >= size || rank <= best) continue;
        chosen = *symbol;
        best = rank;
        smaller = half;
    }
    if (chosen) sizes[chosen->slot] = smaller;
    return chosen != NULL;
}

// So that a function of each element meets many values.
static void grow(const Problem *problem, int64_t *sizes, int64_t least) {
    for (int i = problem->graph->symbols.count - 1; i >= 0; i--) {
        const Atom *const *symbol = &problem->graph->symbols.items[i];
        int64_t *size = &sizes[(*symbol)->slot];
        while (size_is_free(problem, *symbol) && *size < least &&
               sizes_cost(problem->graph, sizes) < (double)least) {
            int64_t larger = allowed_near(problem, *symbol, 2 * *size + (*size & 1));
            if (larger <= *size) break;
            *size = larger;
        }
    }
}

int64_t *sizes_near(Arena *arena, const Problem *problem, Shape shape, const Atom *focus,
                    int64_t edge, int turn) {
    enum { FEW = 3, TILE = 33, AFFORDABLE = 1 << 22 };
    const Graph *graph = problem->graph;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, graph->symbols.count);
    // Sizes that are fixed may leave no room in the budget, and the others must still vary.
    assign(arena, problem, (Shape){1, 1, 1}, sizes);
    sizes_settle(problem, sizes);
    double least = sizes_cost(graph, sizes);
    double budget =
        fmax(fmax((double)shape.budget, FEW * least), focus ? fmin(TILE * least, AFFORDABLE) : 0);

    const bool *along = assign(arena, problem, shape, sizes);
    if (focus) sizes[focus->slot] = edge;
    snap(problem, sizes);
    if (!problem->survey->reduces) grow(problem, sizes, shape.least);
    while (sizes_cost(graph, sizes) > budget)
        if (!shrink_one(problem, sizes, along, focus)) return NULL;
    if (!sizes_settle(problem, sizes)) return NULL;
    move_offsets(problem, sizes, turn);
    return sizes;
}
