// Prints the largest error of each maths function, and fails if one is above the limit.
//
//     tool_ulp [--without-f64] [FUNCTION...] [STRIDE]
//
// Unary functions see every f32, or every STRIDE-th. Binary and f64 ones see random samples.
// --without-f64 measures the f32 functions of a GPU that has no f64.
#include "accuracy.h"
#include "runtime/host.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LANES = 16, BLOCK = 2048, SAMPLE_BLOCKS = 2048, LEAST_SAMPLE_BLOCKS = 64 };

// The error of (input, result) against our own f64 function, which is quick. As in error_of, it is
// infinite for a wrong NaN, infinity or sign.
static Val screen(const Val *operands, void *op) {
    Val got = operands[1], wanted = k_op1(*(Op *)op, k_convert(operands[0], KF_F64));
    Val nearest = k_convert(wanted, KF_F32), word = k_bitcast(wanted, KF_U64);
    Val binade = k_bitcast(k_and(word, k_whole(word, (int64_t)0x7ff << 52)), KF_F64);
    Val ulp = k_greater(k_mul(binade, k_real(wanted, 0x1p-23)), k_real(wanted, 0x1p-149));
    Val error = k_convert(k_div(k_op1(OP_ABS, k_sub(k_convert(got, KF_F64), wanted)), ulp), KF_F32);
    Val differing = k_xor(k_bitcast(got, KF_I32), k_bitcast(nearest, KF_I32));
    Val zero = k_whole(differing, 0), size = k_op1(OP_ABS, nearest),
        infinite = k_real(got, INFINITY);
    Val measurable = k_and(k_le(zero, differing), k_and(k_lt(size, infinite), k_eq(got, got)));
    Val same = k_or(k_eq(differing, zero), k_and(k_ne(got, got), k_ne(nearest, nearest)));
    return k_select(measurable, error, k_select(same, k_real(got, 0), infinite));
}

typedef union {
    uint32_t words[BLOCK];
    float reals[BLOCK];
} Floats;

// Whether the results are all one value, or are the inputs. The error then peaks at an end.
static bool is_plain(const Floats *inputs, const Floats *results) {
    return !memcmp(results->words, results->words + 1, sizeof(uint32_t) * (BLOCK - 1)) ||
           !memcmp(results->words, inputs->words, sizeof inputs->words);
}

static Worst judged(Op op, const Floats *inputs, const Floats *results, int at) {
    return (Worst){error_of(op, KF_F32, inputs->reals[at], 0, results->reals[at]),
                   inputs->reals[at]};
}

// The C library, which is too slow for all inputs, judges the worst of each block.
static Worst sweep_block(Op op, const Lanewise *code, const Lanewise *screening, int64_t first,
                         int64_t stride) {
    Floats inputs, results;
    for (uint32_t i = 0; i < BLOCK; i++) inputs.words[i] = (uint32_t)first + i * (uint32_t)stride;
    lanewise_run(code, BLOCK, (const void *[]){&inputs}, &results);
    Worst worst = judged(op, &inputs, &results, 0);
    if (stride == 1 && is_plain(&inputs, &results)) {
        keep_worst(&worst, judged(op, &inputs, &results, BLOCK - 1));
        return worst;
    }
    int32_t errors[BLOCK], largest = 0; // Floats that are not negative, so their bits order them.
    lanewise_run(screening, BLOCK, (const void *[]){&inputs, &results}, errors);
    for (int i = 0; i < BLOCK; i++) largest = MAX(largest, errors[i]);
    int at = 0;
    while (errors[at] != largest) at++;
    keep_worst(&worst, judged(op, &inputs, &results, at));
    keep_worst(&worst, (Worst){bits_to_double(KF_F32, (Bits)largest), inputs.reals[at]});
    return worst;
}

static Worst measure(Op op, kf_dtype dtype, int64_t stride) {
    bool sweeps = dtype == KF_F32 && op_info[op].arity == 1;
    Lanewise code = compile_op(host_codegen(), LANES, op, dtype), screening;
    if (sweeps)
        screening =
            lanewise_compile(host_codegen(), LANES, 2, (kf_dtype[]){dtype, dtype}, screen, &op);
    int64_t blocks = sweeps ? UINT32_MAX / (BLOCK * stride) + 1
                            : MAX(SAMPLE_BLOCKS / stride, LEAST_SAMPLE_BLOCKS);
    Worst worst = {0};
#pragma omp parallel
    {
        Worst own = {0};
#pragma omp for schedule(dynamic, 16) nowait
        for (int64_t i = 0; i < blocks; i++)
            keep_worst(&own,
                       sweeps ? sweep_block(op, &code, &screening, i * BLOCK * stride, stride)
                              : worst_of_samples(&code, op, dtype, &(Random){(uint64_t)i}, BLOCK));
#pragma omp critical
        keep_worst(&worst, own);
    }
    lanewise_free(&code);
    if (sweeps) lanewise_free(&screening);
    return worst;
}

typedef struct {
    bool chosen[OP_COUNT], any_chosen, failed;
    int64_t stride;
} Job;

static void print_table(void *context) {
    Job *job = context;
    printf("| Function | f32 ULP | at | f64 ULP | at |\n|---|---|---|---|---|\n");
    for (Op op = 0; op < OP_COUNT; op++) {
        if (!is_expanded(op) || (job->any_chosen && !job->chosen[op])) continue;
        printf("| %s |", op_info[op].name);
        for (int wide = 0; wide < 2; wide++) {
            Worst worst = measure(op, wide ? KF_F64 : KF_F32, job->stride);
            printf(" %.2f | %.*g", worst.ulps, wide ? 17 : 9, worst.a);
            if (op_info[op].arity == 2) printf(", %.*g", wide ? 17 : 9, worst.b);
            printf(" |");
            job->failed |= worst.ulps > ULP_LIMIT;
        }
        printf("\n");
        fflush(stdout);
    }
}

static bool read_argument(Job *job, const char *word) {
    if (!strcmp(word, "--without-f64")) return lanewise_lacks_f64 = true;
    for (Op op = 0; op < OP_COUNT; op++)
        if (is_expanded(op) && !strcmp(word, op_info[op].name))
            return job->chosen[op] = job->any_chosen = true;
    char *end;
    job->stride = strtoll(word, &end, 10);
    return !*end && job->stride > 0 && job->stride <= UINT32_MAX;
}

int main(int argc, char **argv) {
    Job job = {.stride = 1};
    for (int i = 1; i < argc; i++) {
        if (read_argument(&job, argv[i])) continue;
        fprintf(stderr, "tool_ulp: '%s' is neither a maths function nor a stride\n", argv[i]);
        return 2;
    }
    if (attempt(print_table, &job) != KF_OK) {
        fprintf(stderr, "tool_ulp: %s\n", failure_message());
        return 2;
    }
    if (job.failed) fprintf(stderr, "tool_ulp: an error is above %d ULP\n", ULP_LIMIT);
    return job.failed;
}
