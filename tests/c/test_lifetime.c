// A host that lives long and has many threads. `scripts/soak` runs this under ThreadSanitizer, and
// with KERNFUSE_TEST_ROUNDS=10000. Run it through ctest, which turns malloc's own caches off.
#include "testing.h"

#include "base/arena.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 4, COLUMNS = 64, MANY_ROWS = 4096 };

// Two kernels. The first differs with `shift`.
static kf_graph *shifting(int shift) {
    char text[128];
    snprintf(text, sizeof text, "fn f(x: f32[m, %d]) { return (x + %d).sum(1), x.amax() }", COLUMNS,
             shift);
    kf_graph *graph;
    kf_parse(text, strlen(text), NULL, NULL, &graph);
    return graph;
}

static bool runs_right(kf_program *program, int shift, int64_t rows) {
    static const float zeros[MANY_ROWS][COLUMNS];
    float sums[MANY_ROWS], peak = -1;
    int64_t shape[] = {rows, COLUMNS};
    kf_tensor args[] = {
        {(void *)zeros, KF_F32, 2, shape}, {sums, KF_F32, 1, shape}, {&peak, KF_F32}};
    if (kf_run(program, args, 3, NULL)) return false;
    for (int row = 0; row < rows; row++)
        if (sums[row] != (float)(COLUMNS * shift)) return false;
    return peak == 0;
}

static bool lives_once(const char *device, int shift) {
    kf_graph *graph = shifting(shift);
    kf_program *program = NULL;
    int64_t shape[] = {3, COLUMNS};
    kf_tensor like[] = {{NULL, KF_F32, 2, shape}, {NULL, KF_F32, 1, shape}, {NULL, KF_F32}};
    bool right = !kf_compile(graph, device, like, 3, &program) && runs_right(program, shift, 3);
    kf_program_free(program);
    kf_graph_free(graph);
    return right;
}

// ---- Threads ----

typedef struct {
    const char *device;
    kf_graph *graph;
    kf_program *program;
} Shared;

// Threads compile one graph, load and unload equal kernels, add variants to one program, and fail.
static void *do_everything(void *context) {
    const Shared *shared = context;
    bool right = true, on_cpu = !strcmp(shared->device, "cpu");
    for (int round = 0; round < 6; round++) {
        kf_program *own = NULL;
        char *report = NULL, *source = NULL;
        right &= lives_once(shared->device, round % 3);
        right &=
            !kf_compile(shared->graph, shared->device, NULL, 0, &own) && runs_right(own, 7, 20);
        kf_program_free(own);
        right &= runs_right(shared->program, 7, round == 5 && on_cpu ? MANY_ROWS : 1 << round);
        right &= !kf_explain(shared->program, &report) && !kf_emit(shared->program, "c", &source);
        kf_free(report), kf_free(source);
        right &= kf_run(shared->program, NULL, 0, NULL) && strstr(kf_error(), "takes 3 arguments");
    }
    return right ? context : NULL;
}

TEST(threads_do_everything_at_once) {
    Shared shared = {*state, shifting(7)};
    assert_ok(kf_compile(shared.graph, shared.device, NULL, 0, &shared.program));
    pthread_t threads[THREADS];
    void *results[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, do_everything, &shared), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], &results[i]);
    for (int i = 0; i < THREADS; i++) assert_non_null(results[i]);
    kf_program_free(shared.program);
    kf_graph_free(shared.graph);
}

// ---- Memory ----

typedef struct {
    long heap, mapped, descriptor;
} Use;

static Use current_use(void) {
    char pages[64] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file) abort();
    assert_non_null(fgets(pages, sizeof pages, file));
    int descriptor = fileno(file);
    fclose(file);
    struct mallinfo2 heap = mallinfo2();
    return (Use){(long)(heap.uordblks + heap.hblkhd),
                 strtol(pages, NULL, 10) * sysconf(_SC_PAGESIZE), descriptor};
}

// Every round has a kernel that the process has not seen.
TEST(compiling_and_freeing_holds_memory_flat) {
    enum { WARM_UP = 20, HEAP_SLACK = 8 << 10, MAPPED_SLACK = 2 << 20 };
    const char *wanted = getenv("KERNFUSE_TEST_ROUNDS");
    int rounds = wanted ? (int)strtol(wanted, NULL, 10) : KF_HAVE_LLVM ? 200 : 20;
    for (int i = 0; i < WARM_UP; i++) assert_true(lives_once(*state, 100 + i));
    Use before = current_use();
    for (int i = 0; i < rounds; i++) assert_true(lives_once(*state, 1000 + i));
    Use after = current_use();
    print_message("after %d rounds: %+ld bytes on the heap, %+ld mapped\n", rounds,
                  after.heap - before.heap, after.mapped - before.mapped);
    // The simulator remembers its first 2^18 buffers, to catch a pointer to a freed one.
    long remembered = strcmp(*state, "sim") == 0 ? MIN(160L * rounds, 4 << 20) : 0;
    assert_true(after.heap - before.heap < HEAP_SLACK + remembered);
    assert_true(after.mapped - before.mapped < MAPPED_SLACK + remembered);
    assert_int_equal(after.descriptor, before.descriptor);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(compiling_and_freeing_holds_memory_flat, "cpu"),
        ON_DEVICE(compiling_and_freeing_holds_memory_flat, "sim"),
        ON_DEVICE(threads_do_everything_at_once, "cpu"),
        ON_DEVICE(threads_do_everything_at_once, "sim"),
    };
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    cmocka_set_test_filter("threads_*"); // Their allocators hold on to what is freed.
#endif
    return cmocka_run_group_tests(tests, NULL, NULL);
}
