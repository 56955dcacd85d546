// Seeded inputs that suit what the graph does with them.
#include "check/inputs.h"

#include "base/random.h"

#include <math.h>

enum { BLOCK = 1 << 14, TABLE_SIZE = 1 << 16, SIGNED_REACH = 1000 };

static void pass_on(IntegerUse *to, IntegerUse use) {
    if (use.below && (!to->below || use.below < to->below)) to->below = use.below;
    to->distinct |= use.distinct;
    to->nonzero |= use.nonzero;
}

// Operands precede their users, so one backward sweep carries each need to the inputs.
IntegerUse integer_use(Arena *scratch, const Graph *graph, const int64_t *sizes, int arg) {
    IntegerUse *uses = NEW_ARRAY(scratch, IntegerUse, graph->nodes.count);
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        Tensor node = graph->nodes.items[id];
        if (node->kind == NODE_INPUT && node->arg == arg) return uses[id];
        if (node->kind == NODE_CHECK) uses[node->args[1]->id].nonzero = true;
        if (node_stores(node) && !node->join)
            for (Tensor view = node->args[2]; view != node->args[0]; view = view->args[0])
                if (view->args[1]) uses[view->args[1]->id].distinct = true;
        bool gathers = node->kind == NODE_VIEW && node->args[1];
        if (gathers)
            pass_on(&uses[node->args[1]->id],
                    (IntegerUse){expr_evaluate(node->args[0]->shape.at[node->gathered], sizes)});
        if (is_float(node->dtype) || node->reduced || node->kind == NODE_SORT) continue;
        for (int i = 0; i < (gathers ? 1 : 3) && node->args[i]; i++)
            pass_on(&uses[node->args[i]->id], uses[id]);
    }
    return (IntegerUse){0};
}

double roughly_normal(uint64_t bits) {
    int sum = 0;
    for (int i = 0; i < 4; i++) sum += (uint16_t)(bits >> 16 * i);
    return (sum - 2 * UINT16_MAX + 0.5) * (sqrt(3) / 0x1p16);
}

static Bits random_integer(Random *random, kf_dtype dtype, IntegerUse use) {
    if (dtype == KF_BOOL) return use.nonzero || random_bits(random) & 1;
    Bits bits = random_bits(random) >> (64 - dtype_bits(dtype));
    if (use.below) {
        bits = random_bits(random) % (Bits)use.below;
    } else if (is_signed(dtype) && dtype_size(dtype) > 1) {
        bits = bits_from_int(dtype, random_between(random, -SIGNED_REACH, SIGNED_REACH));
    }
    return bits + (use.nonzero && !bits && use.below != 1);
}

// Floyd's sample without replacement, shuffled as it is drawn.
static void fill_distinct(Arena *scratch, Random *random, int64_t below, const kf_tensor *tensor) {
    int64_t count = tensor_count(tensor), size = dtype_size(tensor->dtype);
    bool *taken = NEW_ARRAY(scratch, bool, below);
    char *data = tensor->data;
    for (int64_t i = 0; i < count; i++) {
        int64_t last = below - count + i, value = random_between(random, 0, last);
        if (taken[value]) value = last;
        taken[value] = true;
        int64_t place = random_between(random, 0, i);
        bits_store(tensor->dtype, data + i * size, tensor_element(tensor, place));
        bits_store(tensor->dtype, data + place * size, (Bits)value);
    }
}

void fill_random(Arena *scratch, const Graph *graph, const int64_t *sizes, uint64_t seed, int arg,
                 const kf_tensor *tensor) {
    kf_dtype dtype = tensor->dtype;
    int64_t count = tensor_count(tensor), size = dtype_size(dtype);
    Random source = {random_bits(&(Random){seed}) + (uint64_t)arg};
    uint64_t stream = random_bits(&source);
    IntegerUse use = is_float(dtype) ? (IntegerUse){0} : integer_use(scratch, graph, sizes, arg);
    if (use.below && (Bits)use.below > bits_highest(dtype))
        use.below = (int64_t)bits_highest(dtype) + 1;
    if (use.distinct && count <= use.below) {
        fill_distinct(scratch, &source, use.below, tensor);
        return;
    }
    // Rounding to a narrow float is slow, so those are drawn from a table.
    uint16_t *table = is_narrow(dtype) ? NEW_ARRAY(scratch, uint16_t, TABLE_SIZE) : NULL;
    for (int i = 0; table && i < TABLE_SIZE; i++)
        table[i] = (uint16_t)bits_from_double(dtype, roughly_normal(random_bits(&source)));
#pragma omp parallel for if (count > BLOCK)
    for (int64_t begin = 0; begin < count; begin += BLOCK) {
        Random random = {random_bits(&(Random){stream + (uint64_t)begin})};
        for (int64_t at = begin; at < MIN(begin + BLOCK, count); at++) {
            Bits bits = table ? table[random_bits(&random) % TABLE_SIZE]
                        : is_float(dtype)
                            ? bits_from_double(dtype, roughly_normal(random_bits(&random)))
                            : random_integer(&random, dtype, use);
            bits_store(dtype, (char *)tensor->data + at * size, bits);
        }
    }
}
