// Finds values for a graph's named sizes when only some of its inputs are given.
#include "check/inputs.h"

#include <math.h>

typedef struct {
    const Sizes *sizes;
    const Atom *unknown;
} Search;

static bool is_second_unknown(const Atom *atom, void *context) {
    Search *search = context;
    if (atom->kind != ATOM_SYMBOL || atom == search->unknown || search->sizes->known[atom->slot])
        return false;
    bool second = search->unknown != NULL;
    search->unknown = atom;
    return second;
}

typedef struct {
    const Expr *expr;
    const int64_t *values;
    int64_t result;
} Trial;

static void try_evaluating(void *context) {
    Trial *trial = context;
    trial->result = expr_evaluate(trial->expr, trial->values);
}

int64_t size_value(const Expr *expr, const int64_t *sizes) {
    Trial trial = {expr, sizes, INT64_MAX};
    attempt(try_evaluating, &trial);
    return trial.result;
}

static int64_t value_of(const Expr *expr, const Sizes *sizes) {
    return size_value(expr, sizes->values);
}

// Bisects for the least value of the one unknown in `expr` at which it reaches `wanted`.
static bool solve(const Expr *expr, int64_t wanted, Sizes *sizes) {
    Search search = {sizes};
    if (expr_visit(expr, is_second_unknown, &search) || !search.unknown) return false;
    int64_t *value = &sizes->values[search.unknown->slot], lo = 0, hi = INT64_MAX;
    *value = 0;
    bool falls = value_of(expr, sizes) > wanted;
    if (falls) hi = value_of(expr, sizes);
    while (lo < hi) {
        *value = lo + (hi - lo) / 2;
        if (falls ? value_of(expr, sizes) > wanted : value_of(expr, sizes) < wanted)
            lo = *value + 1;
        else
            hi = *value;
    }
    *value = lo;
    return sizes->known[search.unknown->slot] = value_of(expr, sizes) == wanted;
}

void sizes_infer(const Graph *graph, const kf_tensor *args, Sizes *sizes) {
    // Sizes with no division in them come first, since they leave no doubt.
    for (bool plain = true, found = true; found; plain = false) {
        found = plain;
        for (int a = 0; a < graph->param_count; a++) {
            const Dims *shape = &graph->args.items[a].shape;
            for (int d = 0; args[a].data && d < shape->rank; d++)
                if (!plain || !shape->at[d]->depth)
                    found |= solve(shape->at[d], args[a].shape[d], sizes);
        }
    }
}

static double largest_count(const Graph *graph, const Sizes *sizes) {
    double largest = 0;
    EACH (node, graph->nodes) {
        double count = 1;
        bool varies = false;
        for (int d = 0; d < (*node)->shape.rank; d++) {
            Search search = {sizes};
            expr_visit((*node)->shape.at[d], is_second_unknown, &search);
            varies |= search.unknown != NULL;
            count *= (double)value_of((*node)->shape.at[d], sizes);
        }
        if (varies) largest = fmax(largest, count);
    }
    return largest;
}

// How many requirements are not met, and by how much the first one misses.
static int unmet(const Graph *graph, const int64_t *sizes, int64_t *miss) {
    int count = 0;
    EACH (arg, graph->args) {
        for (int d = 0; d < arg->shape.rank; d++) {
            int64_t size = size_value(arg->shape.at[d], sizes);
            if (size < 0 && !count++) *miss = size;
        }
    }
    EACH (requirement, graph->requirements) {
        int64_t margin = size_value(requirement->margin, sizes);
        if (margin < 0 && !count++) *miss = margin;
    }
    return count;
}

// Changes one free size so that fewer requirements are unmet, if it can.
static bool improve(const Graph *graph, Sizes *sizes) {
    enum { NEARBY = 64, FARTHEST = 1 << 30 };
    int64_t miss = 0, ignored;
    int before = unmet(graph, sizes->values, &miss);
    miss = MAX(miss, -FARTHEST);
    for (int step = 0; before && step < NEARBY; step++) {
        EACH (symbol, graph->symbols) {
            int64_t *value = &sizes->values[(*symbol)->slot], old = *value;
            if (sizes->known[(*symbol)->slot]) continue;
            int64_t candidates[] = {old >> step, old + miss, old - miss, old + step};
            for (int i = 0; i < COUNT_OF(candidates); i++) {
                *value = candidates[i];
                bool allowed = *value > 0 || (!*value && (*symbol)->lo < 0);
                if (allowed && *value <= (*symbol)->hi &&
                    unmet(graph, sizes->values, &ignored) < before)
                    return true;
            }
            *value = old;
        }
    }
    return false;
}

bool sizes_are_met(const Graph *graph, const int64_t *sizes) {
    return !unmet(graph, sizes, &(int64_t){0});
}

bool sizes_repair(const Graph *graph, Sizes *sizes) {
    while (improve(graph, sizes)) continue;
    return sizes_are_met(graph, sizes->values);
}

// Every free size becomes `extent`, and every free integer scalar 1.
static void set_free(const Graph *graph, int64_t extent, Sizes *sizes) {
    EACH (symbol, graph->symbols)
        if (!sizes->known[(*symbol)->slot]) sizes->values[(*symbol)->slot] = extent;
    EACH (arg, graph->args)
        if (arg->symbol && !sizes->known[arg->symbol->slot]) sizes->values[arg->symbol->slot] = 1;
}

void sizes_choose(const Graph *graph, int64_t elements, Sizes *sizes) {
    int64_t extent = elements;
    set_free(graph, extent, sizes);
    while (extent > 1 && largest_count(graph, sizes) > (double)elements)
        set_free(graph, extent /= 2, sizes);
    sizes_repair(graph, sizes);
}

kf_tensor tensor_for(Arena *arena, const Arg *arg, const int64_t *sizes) {
    int64_t shape[KF_MAX_RANK];
    for (int d = 0; d < arg->shape.rank; d++) shape[d] = expr_evaluate(arg->shape.at[d], sizes);
    return tensor_shaped(arena, arg->dtype, arg->shape.rank, shape);
}
