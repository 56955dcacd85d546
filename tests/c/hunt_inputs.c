// The hunt's shapes and values. A difference is measured against the largest output, so the inputs
// that show most are narrow ones, anywhere in the type's range.
#include "hunt.h"

#include <math.h>

enum { USUAL_ELEMENTS = 1 << 11, MOST_OVER_USUAL = 1 << 10 };

static bool one_in(Random *random, int n) { return random_between(random, 1, n) == 1; }

static double between(Random *random, double lo, double hi) {
    return lo + (hi - lo) * random_unit(random);
}

// ---- Shapes ----

static int64_t draw_size(Random *random) {
    static const double bands[][2] = {{0, 3}, {0, 3}, {3, 5}, {5, 7}, {5, 7}, {7, 11}, {10, 20}};
    if (one_in(random, 100)) return 0;
    const double *band = bands[random_between(random, 0, COUNT_OF(bands) - 1)];
    double bits = between(random, band[0], band[1]);
    int64_t size = (int64_t)exp2(bits);
    if (size < 2 || one_in(random, 2)) return size;
    int64_t edge = (int64_t)1 << random_between(random, 1, (int64_t)bits);
    return size / edge * edge + random_between(random, -1, 1);
}

bool is_affordable(Random *random, double cost, double usual) {
    return cost < MOST_OVER_USUAL * usual && cost * random_unit(random) < usual;
}

bool draw_sizes(const Problem *problem, Random *random, int64_t *sizes) {
    const Graph *graph = problem->graph;
    for (int i = 0; i < graph->symbols.count; i++) {
        int64_t multiple = MAX(problem->sizes[i].multiple, 1);
        sizes[i] = (draw_size(random) + multiple - 1) / multiple * multiple;
    }
    double largest = 0;
    EACH (arg, graph->args) {
        double elements = 1;
        for (int d = 0; d < arg->shape.rank; d++)
            elements *= fmax((double)expr_evaluate(arg->shape.at[d], sizes), 1);
        largest = fmax(largest, elements);
    }
    if (!is_affordable(random, largest, USUAL_ELEMENTS)) return false;
    EACH (requirement, graph->requirements)
        if (expr_evaluate(requirement->margin, sizes) < 0) return false;
    return true;
}

// ---- Values ----

typedef enum { SPREAD_BOTH, SPREAD_ABOVE, SPREAD_BELOW, SPREAD_OCTAVES, SPREAD_WHOLE } Spread;

typedef struct {
    double centre, width;
    Spread spread;
} Source;

static double draw_magnitude(Random *random, kf_dtype dtype) {
    double least = log2(bits_to_double(dtype, 1));
    double most = log2(bits_to_double(dtype, bits_highest(dtype) - 1));
    switch (random_between(random, 0, 8)) {
    case 0: return between(random, 0, 128);
    case 1: return between(random, 0, 12);
    case 2: return exp2(between(random, -30, 30));
    case 3: return exp2(between(random, least, most));
    case 5:
        return exp2(one_in(random, 2) ? least + between(random, 0, 30)
                                      : most - between(random, 0, 8));
    case 4: return (double)random_between(random, 1, 16) / 2;
    default: return exp2(between(random, -8, 8));
    }
}

static Source draw_source(Random *random, Numbers constants, kf_dtype dtype) {
    Source source = {.spread = (Spread)random_between(random, SPREAD_BOTH, SPREAD_WHOLE)};
    double magnitude = draw_magnitude(random, dtype);
    if (one_in(random, 3)) {
        source.width = one_in(random, 8) ? 0 : magnitude;
        return source;
    }
    if (constants.count && one_in(random, 4))
        magnitude = constants.items[random_between(random, 0, constants.count - 1)];
    source.centre = one_in(random, 2) ? magnitude : -magnitude;
    source.width = one_in(random, 6) ? 0 : magnitude * exp2(-24 * pow(random_unit(random), 2));
    return source;
}

static double draw_value(Random *random, const Source *source) {
    double unit = random_unit(random), offset = 2 * unit - 1;
    switch (source->spread) {
    case SPREAD_ABOVE: offset = unit; break;
    case SPREAD_BELOW: offset = -unit; break;
    case SPREAD_OCTAVES: offset = ldexp(offset, -(int)random_between(random, 0, 16)); break;
    case SPREAD_WHOLE: offset = round(2 * offset); break;
    default: break;
    }
    return source->centre + source->width * offset;
}

typedef enum { ALONE, MIXED, SPARSE, ONE_ROW, ONE_COLUMN, TAIL } Layout;

void draw_values(Random *random, Numbers constants, const kf_tensor *tensor) {
    kf_dtype dtype = tensor->dtype;
    int64_t count = tensor_count(tensor);
    if (!count) return;
    int64_t width = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    Source usual = draw_source(random, constants, dtype),
           other = draw_source(random, constants, dtype);
    Layout layout = one_in(random, 2) ? ALONE : (Layout)random_between(random, MIXED, TAIL);
    int64_t chosen = one_in(random, 3) ? count - 1 : random_between(random, 0, count - 1);
    double share = pow((double)count, -random_unit(random));
    double largest = bits_to_double(dtype, bits_highest(dtype) - 1);
    for (int64_t at = 0; at < count; at++) {
        bool is_other = layout == MIXED        ? one_in(random, 2)
                        : layout == SPARSE     ? at == chosen || random_unit(random) < share
                        : layout == ONE_ROW    ? at / width == chosen / width
                        : layout == ONE_COLUMN ? at % width == chosen % width
                                               : layout == TAIL && at >= chosen;
        double value =
            fmin(fmax(draw_value(random, is_other ? &other : &usual), -largest), largest);
        bits_store(dtype, (char *)tensor->data + at * dtype_size(dtype),
                   bits_from_double(dtype, value));
    }
}

void make_symmetric(const kf_tensor *tensor) {
    int64_t n = tensor->shape[tensor->rank - 1];
    for (int64_t at = 0, count = tensor_count(tensor); at < count; at++) {
        int64_t row = at / n % n, column = at % n;
        if (row <= column) continue;
        bits_store(tensor->dtype, (char *)tensor->data + at * dtype_size(tensor->dtype),
                   tensor_element(tensor, at + (column - row) * (n - 1)));
    }
}
