// One call of a candidate, on poisoned outputs and between fences.
#include "check/check.h"

#include <string.h>

enum { ALIGNMENT = 256 };

// NaN in every float dtype.
int poison_byte(kf_dtype dtype) { return is_float(dtype) ? 0xff : 0xa5; }

// What a stray read finds is huge, and of either sign in turn. It differs from what lies around a
// result, so a stray copy shows.
static int fence_byte(const Case *test, int a) {
    return is_result(&test->problem->graph->args.items[a]) ? 0x5a : test->seed & 1 ? 0x7e : 0xfe;
}

static bool is_filled(const char *bytes, int byte) {
    return (unsigned char)*bytes == byte && !memcmp(bytes, bytes + 1, FENCE_BYTES - 1);
}

static bool has_floats(const Graph *graph) {
    for (int a = 0; a < graph->param_count; a++)
        if (is_float(graph->args.items[a].dtype) && graph->args.items[a].shape.rank) return true;
    return false;
}

// The first of two calls has each input's elements in reverse order. That keeps to any range or
// symmetry, and a replay can make it again. Given integers, such as offsets, may need their order.
static void lay_out(const Case *test, const kf_tensor *args, bool reversed) {
    const Graph *graph = test->problem->graph;
    for (int a = 0; a < graph->args.count; a++) {
        const kf_tensor *tensor = &args[a];
        size_t bytes = tensor_bytes(tensor), size = (size_t)dtype_size(tensor->dtype);
        char *data = tensor->data;
        memset(data - FENCE_BYTES, fence_byte(test, a), FENCE_BYTES);
        memset(data + bytes, fence_byte(test, a), FENCE_BYTES);
        if (a >= graph->param_count)
            memset(data, poison_byte(tensor->dtype), bytes);
        else if (!reversed || (!is_float(tensor->dtype) && test->problem->inputs[a].pinned.data &&
                               has_floats(graph)))
            memcpy(data, test->args[a].data, bytes);
        else
            for (size_t at = 0; at < bytes; at += size)
                memcpy(data + at, (char *)test->args[a].data + bytes - size - at, size);
    }
}

static void inspect(const Case *test, Outcome *outcome) {
    const Graph *graph = test->problem->graph;
    for (int a = graph->args.count - 1; a >= 0; a--) {
        const char *data = outcome->args[a].data;
        size_t bytes = tensor_bytes(&outcome->args[a]);
        int byte = fence_byte(test, a);
        if (!is_filled(data - FENCE_BYTES, byte) || !is_filled(data + bytes, byte))
            outcome->fenced = a;
        if (!is_result(&graph->args.items[a]) && memcmp(data, test->args[a].data, bytes) != 0)
            outcome->changed = a;
    }
}

typedef struct {
    Candidate candidate;
    CandidateCall call;
} Attempt;

static void call_candidate(void *context) {
    Attempt *a = context;
    a->candidate.run(a->candidate.context, &a->call);
}

Outcome case_run(Arena *arena, const Case *test, Candidate candidate) {
    int count = test->problem->graph->args.count;
    Outcome outcome = {arena_copy(arena, test->args, (size_t)count * sizeof(kf_tensor)), NULL, -1,
                       -1};
    for (int a = 0; a < count; a++) {
        char *block =
            arena_alloc(arena, tensor_bytes(&test->args[a]) + 2L * FENCE_BYTES + ALIGNMENT, 1);
        outcome.args[a].data = block + FENCE_BYTES + -(uintptr_t)block % ALIGNMENT;
    }
    for (int turn = !test->twice; turn < 2; turn++) {
        lay_out(test, outcome.args, turn == 0);
        CandidateCall call = {test->sizes, outcome.args, turn && test->twice, &outcome.gave_up};
        kf_status status = attempt(call_candidate, &(Attempt){candidate, call});
        if (status == KF_OK) continue;
        if (status != KF_FAULT && !(test->empty && status == KF_BAD_INPUT)) propagate(status);
        outcome.fault = formatted(arena, "%s", failure_message());
        return outcome;
    }
    inspect(test, &outcome);
    return outcome;
}
