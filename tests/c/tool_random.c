// tool_random FIRST COUNT [DEVICE [CODEGEN]]: compares the random programs of these seeds with the
// reference.
#include "random_program.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    uint64_t seed;
    const char *device, *codegen;
    int compared, passed_over;
} Sweep;

static void compare(void *context) {
    Sweep *sweep = context;
    int calls = compare_random_program(sweep->seed, sweep->device, sweep->codegen);
    sweep->compared += calls;
    sweep->passed_over += !calls;
}

int main(int argc, char **argv) {
    if (argc < 3) return fprintf(stderr, "usage: tool_random FIRST COUNT [DEVICE [CODEGEN]]\n"), 2;
    Sweep sweep = {strtoull(argv[1], NULL, 10), argc > 3 ? argv[3] : "cpu",
                   argc > 4 ? argv[4] : NULL};
    int failures = 0;
    for (uint64_t end = sweep.seed + strtoull(argv[2], NULL, 10); sweep.seed < end; sweep.seed++) {
        printf("%lu\r", sweep.seed);
        fflush(stdout);
        if (attempt(compare, &sweep) == KF_OK) continue;
        printf("%s\n", failure_message());
        failures++;
    }
    printf("%d calls agreed, %d programs failed, %d were passed over\n", sweep.compared, failures,
           sweep.passed_over);
    return failures > 0;
}
