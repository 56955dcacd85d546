// Prints what each f32 maths function costs on data in the first-level cache.
//
//     tool_math_speed [FUNCTION...]
#include "accuracy.h"
#include "runtime/host.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <string.h>

enum { COUNT = 2048, VECTORS = 4, PASSES = 16, TRIALS = 2000, CHAIN = 4096 };

// From a chain of integer multiplications, which take three cycles each.
static double cycle_seconds(void) {
    double start = omp_get_wtime();
    uint64_t value = 3;
    for (int i = 0; i < CHAIN; i++) {
        value *= value;
        __asm__ volatile("" : "+r"(value));
    }
    return (omp_get_wtime() - start) / (3 * CHAIN);
}

// Cycles per vector in the best trial, on normal inputs times `spread`.
static double cycles(const Lanewise *code, double spread) {
    static _Alignas(64) float data[3][COUNT];
    Random random = {1};
    for (int i = 0; i < 2 * COUNT; i++)
        data[i / COUNT][i % COUNT] = (float)(spread * sqrt(-2 * log(1 - random_unit(&random))) *
                                             cos(2 * M_PI * random_unit(&random)));
    double best = INFINITY, cycle = INFINITY;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = omp_get_wtime();
        for (int pass = 0; pass < PASSES; pass++)
            lanewise_run(code, COUNT, (const void *[]){data[0], data[1]}, data[2]);
        best = fmin(best, omp_get_wtime() - start);
        cycle = fmin(cycle, cycle_seconds());
    }
    return best / cycle * code->lanes / (PASSES * COUNT * VECTORS);
}

// On the path that usual inputs take.
static int instruction_count(Op op, const Target *target) {
    Arena arena = {0};
    Kernel *kernel = kernel_new(&arena, target);
    Val a = k_param(kernel, KF_F32), b = op_info[op].arity == 2 ? k_param(kernel, KF_F32) : NULL;
    k_store(k_binding(kernel, KF_F32, true), k_int(kernel, 0), k_op2(op, a, b), NULL);
    kernel_drop_dead(kernel);
    int count = 0;
    EACH (next, kernel->root->insts) {
        Val inst = *next, test = inst->args[0];
        bool is_extreme = inst->op == OP_SELECT && test->op == OP_LT &&
                          ((test->args[0] == inst->args[1] && test->args[1] == inst->args[2]) ||
                           (test->args[0] == inst->args[2] && test->args[1] == inst->args[1]));
        count += inst->kind == I_OP && inst->op != OP_BITCAST && inst->op != OP_NEG && !is_extreme;
    }
    arena_free(&arena);
    return count;
}

static void print_table(void *context) {
    char **names = (char **)context;
    Target target = host_target();
    printf("| Function | Instructions | Cycles | Cycles, inputs x100 | Compile ms |\n"
           "|---|---|---|---|---|\n");
    for (Op op = 0; op < OP_COUNT; op++) {
        bool chosen = !*names;
        for (char **name = names; *name; name++) chosen |= !strcmp(*name, op_info[op].name);
        if (!chosen || !is_expanded(op)) continue;
        double start = omp_get_wtime();
        Lanewise code = compile_op(host_codegen(), VECTORS * target.vector_bytes / 4, op, KF_F32);
        double compile = omp_get_wtime() - start;
        printf("| %s | %d | %.1f | %.1f | %.0f |\n", op_info[op].name,
               instruction_count(op, &target), cycles(&code, 1), cycles(&code, 100), 1e3 * compile);
        lanewise_free(&code);
    }
}

int main(int argc, char **argv) {
    (void)argc;
    if (attempt(print_table, (void *)(argv + 1)) == KF_OK) return 0;
    fprintf(stderr, "tool_math_speed: %s\n", failure_message());
    return 2;
}
