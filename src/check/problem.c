// What a user may state of a problem.
#include "check/recipe.h"

#include "base/spelling.h"

#include <string.h>

Problem *problem_new(Arena *arena, const Graph *graph) {
    Problem *problem = NEW(arena, Problem);
    problem->graph = graph;
    problem->survey = survey_graph(arena, graph);
    problem->sizes = NEW_ARRAY(arena, SizeLimits, graph->symbols.count);
    problem->inputs = NEW_ARRAY(arena, InputLimits, graph->param_count);
    return problem;
}

// The slot of a size, or else ~ the number of a parameter.
static int find_name(Arena *arena, const Graph *graph, const char *name, bool sizes, bool inputs) {
    Text names = {arena};
    for (int slot = 0; sizes && slot < graph->symbols.count; slot++) {
        if (!strcmp(graph->symbols.items[slot]->name, name)) return slot;
        text_printf(&names, "%s%s", names.length ? " " : "", graph->symbols.items[slot]->name);
    }
    for (int a = 0; inputs && a < graph->param_count; a++) {
        if (graph->args.items[a].symbol) continue;
        if (!strcmp(graph->args.items[a].name, name)) return ~a;
        text_printf(&names, "%s%s", names.length ? " " : "", graph->args.items[a].name);
    }
    refuse_choice(arena,
                  !inputs ? "size"
                  : sizes ? "size or input"
                          : "input",
                  name, text_string(&names));
}

void problem_state_range(Arena *arena, Problem *problem, const char *name, double lo, double hi) {
    int found = find_name(arena, problem->graph, name, true, true);
    if (!(lo <= hi)) fail(KF_BAD_INPUT, "the range of '%s' is empty", name);
    *(found < 0 ? &problem->inputs[~found].range : &problem->sizes[found].range) =
        (Span){true, lo, hi};
}

void problem_state_multiple(Arena *arena, Problem *problem, const char *name, int64_t multiple) {
    problem->sizes[find_name(arena, problem->graph, name, true, false)].multiple = multiple;
    if (multiple < 1) fail(KF_BAD_INPUT, "the multiple of '%s' must be positive", name);
}

void problem_state_symmetry(Arena *arena, Problem *problem, const char *name) {
    int a = ~find_name(arena, problem->graph, name, false, true);
    const Dims *shape = &problem->graph->args.items[a].shape;
    if (shape->rank < 2 || shape->at[shape->rank - 1] != shape->at[shape->rank - 2])
        fail(KF_BAD_INPUT, "'%s' cannot be symmetric: its shape %s does not end in two equal sizes",
             name, dims_string(arena, shape));
    problem->inputs[a].symmetric = true;
}

void problem_check_fixed(const Problem *problem) {
    EACH (symbol, problem->graph->symbols) {
        int slot = (*symbol)->slot;
        Span range = problem->sizes[slot].range;
        int64_t value = problem->fixed.values[slot];
        bool outside = range.given && ((double)value < range.lo || (double)value > range.hi);
        if (problem->fixed.known[slot] &&
            (outside || value % MAX(problem->sizes[slot].multiple, 1)))
            fail(KF_BAD_INPUT, "'%s' is given as %lld, which is not what was stated of it",
                 (*symbol)->name, (long long)value);
    }
}
