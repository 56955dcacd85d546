// tool_check FIRST COUNT [DEVICE]: checks our kernels for the random programs of these seeds. Any
// failure is a false alarm or a fault of the compiler.
#include "random_program.h"

#include "check/device.h"
#include "check/inquiry.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_WORK = 1 << 16 };

typedef struct {
    Arena arena;
    const char *device;
    RandomProgram source;
    Generated generated;
    Inquiry inquiry;
} Sweep;

static void check_program(void *context) {
    Sweep *sweep = context;
    Cases cases = derive_cases(&sweep->arena, problem_new(&sweep->arena, sweep->source.graph));
    EACH (test, cases)
        if (test->work <= MOST_WORK || test == cases.items)
            PUSH(&sweep->arena, sweep->inquiry.cases, *test);
    propagate(kf_compile(sweep->source.graph, sweep->device, NULL, 0, &sweep->generated.program));
    sweep->inquiry.candidate = generated_candidate(&sweep->generated);
    inquiry_run(&sweep->inquiry);
    if (!sweep->inquiry.failed) return;
    Text text = {&sweep->arena};
    graph_print(&text, sweep->source.graph);
    fail(KF_FAULT, "%s%s", verdict_in_words(&sweep->arena, sweep->inquiry.report),
         text_string(&text));
}

int main(int argc, char **argv) {
    if (argc < 3) return fprintf(stderr, "usage: tool_check FIRST COUNT [DEVICE]\n"), 2;
    uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);
    long long cases = 0;
    int failures = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        Sweep sweep = {.device = argc > 3 ? argv[3] : "cpu", .inquiry.report = json_object()};
        random_program(&sweep.source, seed);
        if (attempt(check_program, &sweep) != KF_OK) {
            printf("seed %lu: %s\n", seed, failure_message());
            failures++;
        }
        cases += json_count(sweep.inquiry.report, "cases");
        json_decref(sweep.inquiry.report);
        inquiry_free(&sweep.inquiry);
        generated_free(&sweep.generated);
        kf_program_free(sweep.generated.program);
        graph_release(sweep.source.graph);
        arena_free(&sweep.arena);
    }
    printf("%lld cases ran, %d programs failed\n", cases, failures);
    return failures > 0;
}
