// Kernels assume that what they write is theirs alone. A call that may break this is refused.
#include "runtime/program.h"

#include <stdlib.h>

// The bytes from a tensor's lowest element to the end of its highest; none if it is empty.
typedef struct {
    uintptr_t first, length;
    int64_t pitch; // its longest step: all of it lies within `width` bytes of a multiple of this
    uintptr_t width;
} Span;

static Span span_of(const Arg *arg, const kf_tensor *tensor) {
    int64_t size = dtype_size(arg->dtype), dense = 1, length = size, outer = 0;
    Span span = {(uintptr_t)tensor->data};
    for (int d = tensor->rank - 1; d >= 0; d--) {
        int64_t stride = tensor->strides ? tensor->strides[d] : dense, step, reach;
        dense *= tensor->shape[d];
        if (!dense) return (Span){0};
        if (tensor->shape[d] == 1) continue;
        if (__builtin_mul_overflow(stride, stride < 0 ? -size : size, &step) ||
            __builtin_mul_overflow(step, tensor->shape[d] - 1, &reach) ||
            __builtin_add_overflow(length, reach, &length))
            fail(KF_BAD_INPUT, "the strides of '%s' reach past 2^63 bytes", arg->name);
        if (stride < 0) span.first -= (uintptr_t)reach;
        if (step > span.pitch) outer = reach;
        span.pitch = MAX(span.pitch, step);
    }
    if (!tensor->data) fail(KF_BAD_INPUT, "the data of '%s' is NULL", arg->name);
    span.length = (uintptr_t)length;
    span.width = (uintptr_t)(length - outer);
    return span;
}

Extent extent_of(const Arg *arg, const kf_tensor *tensor) {
    Span span = arg->role == KF_SCALAR ? (Span){0} : span_of(arg, tensor);
    if (!span.length) return (Extent){0};
    return (Extent){(char *)tensor->data - ((uintptr_t)tensor->data - span.first), span.length};
}

// Column blocks of one matrix are told apart; other interleavings count as overlapping.
static bool may_overlap(Span a, Span b) {
    if (a.first > b.first) return may_overlap(b, a);
    if (!b.length || b.first - a.first >= a.length) return false;
    if (!a.pitch || a.pitch != b.pitch) return true;
    uintptr_t gap = (b.first - a.first) % (uintptr_t)a.pitch;
    return gap < a.width || gap + b.width > (uintptr_t)a.pitch;
}

// Each dimension must step past all that the shorter-stepping ones reach.
static bool may_overlap_itself(const kf_tensor *tensor) {
    if (tensor_is_row_major(tensor)) return false;
    for (int d = 0; d < tensor->rank; d++) {
        if (tensor->shape[d] == 1) continue;
        int64_t step = llabs(tensor->strides[d]), reach = 0;
        for (int e = 0; e < tensor->rank; e++)
            if (e != d && tensor->shape[e] > 1 && llabs(tensor->strides[e]) <= step)
                reach += llabs(tensor->strides[e]) * (tensor->shape[e] - 1);
        if (reach >= step) return true;
    }
    return false;
}

typedef struct {
    Span span;
    const Arg *arg;
} Placed;

static int by_address(const void *a, const void *b) {
    const Placed *x = a, *y = b;
    if (x->span.first != y->span.first) return x->span.first < y->span.first ? -1 : 1;
    return x->arg < y->arg ? -1 : 1;
}

static void check_apart(const Placed *a, const Placed *b) {
    if (!arg_is_written(a->arg) || (arg_is_written(b->arg) && b->arg < a->arg)) {
        if (arg_is_written(b->arg)) check_apart(b, a);
    } else if (may_overlap(a->span, b->span)) {
        fail(KF_BAD_INPUT,
             "'%s' is written, but may overlap '%s'; to work in place, use one `mut` parameter",
             a->arg->name, b->arg->name);
    }
}

void check_memory(const Graph *graph, const kf_tensor *args) {
    enum { WORTH_SORTING = 16 };
    Placed placed[graph->args.count + 1];
    int count = 0;
    EACH (arg, graph->args) {
        const kf_tensor *tensor = &args[arg - graph->args.items];
        if (arg->role == KF_SCALAR) continue;
        placed[count] = (Placed){span_of(arg, tensor), arg};
        if (!placed[count].span.length) continue;
        count++;
        if (arg_is_written(arg) && may_overlap_itself(tensor))
            fail(KF_BAD_INPUT, "'%s' is written, but its elements may overlap each other",
                 arg->name);
    }
    bool sorted = count >= WORTH_SORTING;
    if (sorted) qsort(placed, (size_t)count, sizeof *placed, by_address);
    for (int a = 0; a < count; a++) {
        for (int b = a + 1; b < count; b++) {
            if (sorted && placed[b].span.first - placed[a].span.first >= placed[a].span.length)
                break;
            check_apart(&placed[a], &placed[b]);
        }
    }
}
