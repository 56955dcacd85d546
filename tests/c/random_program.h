// Seeded random programs, and their comparison with the reference evaluator.
#pragma once

#include "base/random.h"
#include "graph/function.h"

// Floats stay small whole numbers, on which every order of arithmetic is exact, until a function
// that rounds is applied. From there on only smooth functions follow, and the error is tracked.
typedef struct {
    Value value;
    double bound, error;
} Tracked;

enum { RANDOM_SYMBOLS = 3, INPUT_BOUND = 9 };

typedef struct {
    Graph *graph;
    Random random;
    int64_t sizes[RANDOM_SYMBOLS]; // of the first call, by slot
    bool ordered;
    VEC(Tracked) values;
    VEC(double) errors; // by output
} RandomProgram;

// From this seed on, a program begins with a matrix product or a convolution.
enum { FIRST_PRODUCT_SEED = 1000000000 };
// From this one on it does not, but has scans, sorts and scatters among its steps.
enum { FIRST_ORDER_SEED = 2000000000 };

void add_random_product(RandomProgram *program);
void random_program(RandomProgram *program, uint64_t seed);

// Runs the program of this seed at several sizes and layouts. Fails, printing the program, where
// the two devices differ. Returns how many calls were compared: none if the program needs f64
// and the device has none. `codegen` may be NULL.
int compare_random_program(uint64_t seed, const char *device, const char *codegen);
