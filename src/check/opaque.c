// Bounds for what a hand-written kernel gives. It has no formula, so they are an estimate: it runs
// on its inputs' values and on some other corners of their intervals, and may be off by a few times
// the most that this moves a result, and by what another order of its sums would change.
#include "check/sums.h"

#include "base/random.h"
#include "graph/opaque.h"

enum { CORNERS = 4, SPREAD_TIMES = 4, REORDERING_ROUNDINGS = 128 };

// Corner 0 has the values, the next two all lower and all upper ends, and the rest a mixture.
static char *corner_of(Arena *arena, const Array *array, int corner, bool *inexact) {
    int size = dtype_size(array->dtype);
    char *data = NEW_ARRAY(arena, char, array->count *size + 1);
    Random random = {(uint64_t)corner};
    for (int64_t at = 0; at < array->count; at++) {
        const Bound *bound = bounds_of(array) + at;
        bool upper = corner > 2 ? random_bits(&random) & 1 : corner == 2;
        Number number = !corner ? bound->value : upper ? bound->hi : bound->lo;
        bits_store(array->dtype, data + at * size, number_bits(array->dtype, number));
        *inexact |= !bound_is_exact(bound);
    }
    return data;
}

static void join_results(const Array *result, const char *data, bool first) {
    kf_dtype dtype = result->dtype;
    for (int64_t at = 0; at < result->count; at++) {
        Bound *bound = bounds_of(result) + at,
              found = bound_exact(dtype, bits_load(dtype, data + at * dtype_size(dtype)));
        if (first) *bound = found;
        bound_join(dtype, bound, &found);
    }
}

static void widen_results(const Opaque *call, const Array *result) {
    kf_dtype dtype = result->dtype;
    double unit = precision_of(dtype == KF_F64 && call->computes_in_f32 ? KF_F32 : dtype).unit;
    double typical = 0, spread = 0, count = 0;
    for (int64_t at = 0; at < result->count; at++) {
        const Bound *bound = bounds_of(result) + at;
        if (!isfinite(bound->hi.real - bound->lo.real) || !isfinite(bound->value.real)) continue;
        count++;
        typical += (fabs(bound->value.real) - typical) / count;
        spread += (bound->hi.real - bound->lo.real - spread) / count;
    }
    for (int64_t at = 0; at < result->count; at++) {
        Bound *bound = bounds_of(result) + at;
        double lo = bound->lo.real, hi = bound->hi.real;
        double slack = SPREAD_TIMES * fmax(hi - lo, spread) +
                       REORDERING_ROUNDINGS * unit * fmax(fabs(bound->value.real), typical);
        if (!isfinite(lo) || !isfinite(hi)) continue;
        bound_include(bound, bits_to_double(dtype, bits_from_double(dtype, lo - slack)));
        bound_include(bound, bits_to_double(dtype, bits_from_double(dtype, hi + slack)));
    }
}

void bound_call(Arena *scratch, const Opaque *call, const Array *arrays, const kf_tensor *args,
                const int64_t *sizes) {
    char **data = NEW_ARRAY(scratch, char *, call->ports.count);
    bool inexact = false;
    for (int corner = 0; corner <= (inexact ? CORNERS : 0); corner++) {
        for (int i = 0; i < call->ports.count; i++) {
            const Port *port = &call->ports.items[i];
            data[i] = port->value
                          ? corner_of(scratch, &arrays[port->value->id], corner, &inexact)
                          : NEW_ARRAY(scratch, char,
                                      arrays[port->result->id].count *dtype_size(port->dtype) + 1);
        }
        call->evaluate(call, data, args, sizes);
        for (int i = 0; i < call->ports.count; i++)
            if (call->ports.items[i].written)
                join_results(&arrays[call->ports.items[i].result->id], data[i], !corner);
    }
    EACH (port, call->ports)
        if (port->written && is_float(port->dtype)) widen_results(call, &arrays[port->result->id]);
}
