// Makes one size at a time smaller. The smaller case keeps either end of the failing one's data,
// which finds a failure that needs certain values, or is made afresh, which finds one that needs
// a certain pattern.
#include "check/inquiry.h"
#include "check/recipe.h"

#include <string.h>

enum { MOST_TRIES = 400, MOST_WORK = 1 << 25 };

typedef enum { KEEP_HEAD, KEEP_TAIL, MAKE_AFRESH, WAY_COUNT } Way;

typedef struct {
    Inquiry *inquiry;
    const int64_t *sizes;
    Way way;
    int tries;
    double work;
} Shrinking;

// Returns false if `to` is larger anywhere.
static bool crop(const kf_tensor *to, const kf_tensor *from, bool tail) {
    for (int d = 0; d < to->rank; d++)
        if (to->shape[d] > from->shape[d]) return false;
    for (int64_t at = 0, count = tensor_count(to); at < count; at++) {
        int64_t source = 0, step = 1, rest = at;
        for (int d = to->rank - 1; d >= 0; d--) {
            source += (rest % to->shape[d] + (tail ? from->shape[d] - to->shape[d] : 0)) * step;
            step *= from->shape[d];
            rest /= to->shape[d];
        }
        tensor_set(to, at, tensor_element(from, source));
    }
    return true;
}

static void run_smaller(void *context) {
    const Shrinking *shrinking = context;
    Inquiry *inquiry = shrinking->inquiry;
    const Case *larger = &inquiry->smallest.test;
    const Graph *graph = larger->problem->graph;
    Trial *trial = &inquiry->current;
    Case *test = &trial->test;
    arena_free(&trial->arena);
    *trial = (Trial){.test = *larger};
    test->sizes =
        arena_copy(&trial->arena, shrinking->sizes, (size_t)graph->symbols.count * sizeof(int64_t));
    make_inputs(&trial->arena, test, 0);
    for (int a = 0; a < graph->param_count && shrinking->way != MAKE_AFRESH; a++) {
        bool own = !graph->args.items[a].symbol && !test->problem->inputs[a].pinned.data;
        if (own && !crop(&test->args[a], &larger->args[a], shrinking->way == KEEP_TAIL)) return;
    }
    if (!case_consult(&trial->arena, test)) return;
    trial->outcome = case_run(&trial->arena, test, inquiry->candidate);
    trial->verdict = case_judge(test, &trial->outcome, inquiry->rule);
}

// A simulator's fault has a place and a kind before its details. "k.cu:7: out-of-bounds in f: ..."
static bool same_fault(const char *a, const char *b) {
    const char *details = strstr(a, " in ");
    return !strncmp(a, b, details ? (size_t)(details - a) : strcspn(a, "0123456789"));
}

static bool fails_alike(const Trial *a, const Trial *b) {
    if (!b->verdict.failed || first_finding(a->verdict.failed) != first_finding(b->verdict.failed))
        return false;
    return !a->outcome.fault || same_fault(a->outcome.fault, b->outcome.fault);
}

static bool try_size(Shrinking *shrinking, const Atom *symbol, int64_t value) {
    Inquiry *inquiry = shrinking->inquiry;
    const Case *larger = &inquiry->smallest.test;
    const Graph *graph = larger->problem->graph;
    int64_t sizes[MAX_SYMBOLS];
    memcpy(sizes, larger->sizes, (size_t)graph->symbols.count * sizeof *sizes);
    sizes[symbol->slot] = value;
    if (value < 1 || !sizes_settle(larger->problem, sizes) ||
        sizes[symbol->slot] >= larger->sizes[symbol->slot])
        return false;
    shrinking->sizes = sizes;
    for (shrinking->way = 0; shrinking->way < WAY_COUNT; shrinking->way++) {
        if (shrinking->tries++ >= MOST_TRIES || shrinking->work > MOST_WORK) return false;
        shrinking->work += sizes_cost(graph, sizes);
        // A launch that cannot be made at this size is no reason to lose the failure.
        if (attempt(run_smaller, shrinking) != KF_OK ||
            !fails_alike(&inquiry->smallest, &inquiry->current))
            continue;
        Trial old = inquiry->smallest;
        inquiry->smallest = inquiry->current;
        inquiry->current = old;
        return true;
    }
    return false;
}

// To 1 at once, or by the largest power of two that works, which keeps what lies past the last
// tile.
static bool shrink_size(Shrinking *shrinking, const Atom *symbol) {
    const Case *test = &shrinking->inquiry->smallest.test;
    int64_t before = test->sizes[symbol->slot];
    if (!size_is_free(test->problem, symbol) || before <= 1) return false;
    if (try_size(shrinking, symbol, 1)) return true;
    for (int64_t step = (int64_t)1 << (63 - __builtin_clzll((uint64_t)before)); step; step /= 2)
        while (try_size(shrinking, symbol, test->sizes[symbol->slot] - step)) continue;
    return test->sizes[symbol->slot] < before;
}

void shrink_failure(Inquiry *inquiry) {
    Shrinking shrinking = {inquiry};
    const Graph *graph = inquiry->smallest.test.problem->graph;
    for (bool smaller = true; smaller;) {
        smaller = false;
        EACH (symbol, graph->symbols) smaller |= shrink_size(&shrinking, *symbol);
    }
}
