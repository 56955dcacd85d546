// Indexing past 2^31 on a GPU, shown by simulating the last blocks of such a launch. The tensors
// are mapped but, away from their ends, never touched.
#include "testing.h"

#include "runtime/program.h"
#include "runtime/watch.h"

#include <string.h>
#include <sys/mman.h>

enum { LAST_BLOCKS = 8, FILLED = 1 << 22 };

typedef struct {
    const char *text;
    int64_t shape[2];
    int (*wanted)(const uint8_t *x, int64_t columns, int64_t at);
} Problem;

static void note_blocks(void *blocks, const WatchedLaunch *launch) {
    *(uint64_t *)blocks = (uint64_t)launch->grid[0];
}

static uint8_t *mapped(int64_t bytes) {
    void *memory = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

static void check_last_blocks(const Problem *problem) {
    int64_t count = problem->shape[0] * problem->shape[1];
    assert_true(count - FILLED > INT32_MAX);
    uint8_t *x = mapped(count), *y = mapped(count);
    for (int64_t at = count - FILLED; at < count; at++) x[at] = (uint8_t)(1 + at % 61);
    kf_tensor args[] = {{x, KF_U8, 2, problem->shape}, {y, KF_U8, 2, problem->shape}};
    kf_graph *graph;
    kf_program *program;
    uint64_t blocks, last[LAST_BLOCKS + 1] = {0};
    Watch watch = {{.blocks = last}, .launched = note_blocks, .context = &blocks};
    Device device = device_open("sim", NULL);
    device.watch = &watch;
    assert_ok(kf_parse(problem->text, strlen(problem->text), NULL, NULL, &graph));
    program_create(graph, &device, args, &program);
    program_run(program, args, NULL); // With no blocks, to learn how many there are.
    watch.options.block_count = 1;    // The first block sees to the ends that no vector covers.
    for (size_t i = 0; i < LAST_BLOCKS; i++) last[watch.options.block_count++] = blocks - 1 - i;
    program_run(program, args, NULL);

    int64_t written = 0; // No right result is 0.
    for (int64_t at = count - FILLED / 2; at < count; at++) {
        if (!y[at]) continue;
        assert_int_equal(y[at], problem->wanted(x, problem->shape[1], at));
        written++;
    }
    if (!y[count - 1] || written < 1000)
        fail_msg("%s: only %ld elements were written", problem->text, written);
    kf_program_free(program);
    kf_graph_free(graph);
    munmap(x, (size_t)count);
    munmap(y, (size_t)count);
}

static int tripled(const uint8_t *x, int64_t columns, int64_t at) {
    return (void)columns, 3 * x[at];
}

static int with_first(const uint8_t *x, int64_t columns, int64_t at) {
    return x[at] + x[at - at % columns];
}

static int with_largest(const uint8_t *x, int64_t columns, int64_t at) {
    return (void)columns, x[at] + 61;
}

GUARDED_TEST(the_last_blocks_reach_the_last_elements) {
    static const Problem problems[] = {
        {"fn f(x: u8[m, n]) { return x * 3 }", {(1 << 20) + 5, 4099}, tripled},
        {"fn f(x: u8[m, n]) { return x + unsqueeze(x[:, 0], 1) }",
         {(1 << 19) + 999, 4099},
         with_first},
        {"fn f(x: u8[m, n]) { return x + x.amax(1, true) }", {(1 << 20) + 5, 4099}, with_largest},
        {"fn f(x: u8[m, n]) { return x + x.amax(1, true) }", {33000, 65535}, with_largest},
    };
    for (int i = 0; i < COUNT_OF(problems); i++) check_last_blocks(&problems[i]);
}

// Of one block, in a product of 256 columns.
static kf_status run_with_budget(int64_t rows, uint64_t budget) {
    static const char text[] = "fn f(a: f16[m, 64], b: f16[64, 256]) { return a @ b }";
    int64_t shapes[][2] = {{rows, 64}, {64, 256}, {rows, 256}};
    kf_tensor args[3];
    for (int a = 0; a < 3; a++)
        args[a] = (kf_tensor){mapped(2 * shapes[a][0] * shapes[a][1]), KF_F16, 2, shapes[a]};
    kf_graph *graph;
    kf_program *program;
    Watch watch = {{.step_budget = budget}, .sample = 1};
    Device device = device_open("sim", NULL);
    device.watch = &watch;
    assert_ok(kf_parse(text, strlen(text), NULL, NULL, &graph));
    program_create(graph, &device, args, &program);
    kf_status status = kf_run(program, args, 3, NULL);
    kf_program_free(program);
    kf_graph_free(graph);
    for (int a = 0; a < 3; a++) munmap(args[a].data, (size_t)(2 * shapes[a][0] * shapes[a][1]));
    return status;
}

GUARDED_TEST(a_block_that_stays_has_a_budget_for_each_tile) {
    const int64_t tile_each = 128L * 132;
    uint64_t budget = 1000;
    while (run_with_budget(tile_each, budget) == KF_FAULT) budget *= 2;
    assert_true(budget > 1000);
    assert_ok(run_with_budget(16 * tile_each, 2 * budget));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_blocks_reach_the_last_elements),
        cmocka_unit_test(a_block_that_stays_has_a_budget_for_each_tile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
