// The tuner, on a CPU that is made to be slow or wrong with chosen schedules, or to run out of
// room.
#include "testing.h"

#include "check/inputs.h"
#include "runtime/observer.h"
#include "runtime/tune.h"

#include <omp.h>
#include <stdlib.h>

static Arena arena;
static int64_t quick_unroll, wrong_unroll;
static int loads_left, loaded;

static int64_t picked_unroll(const Picks *picks) {
    EACH (pick, *picks)
        if (!strcmp(pick->name, "unroll")) return pick->value;
    return 0;
}

// It notes no time at all for the quick schedule.
static void run_rigged(const Device *device, const Variant *variant, const kf_tensor *args,
                       const int64_t *sizes, void *stream) {
    int64_t unroll = picked_unroll(&variant->plan->stages.items[0].dials.record.picks);
    const Observer *timer = observer;
    if (unroll == quick_unroll) observer = NULL;
    cpu_kind.run(device, variant, args, sizes, stream);
    observer = timer;
    if (unroll == wrong_unroll) ((float *)args[2].data)[77] += 0.25F;
}

static void *load_rigged(const Device *device, Arena *scratch, const Kernel *kernel, bool *cached) {
    if (!loads_left--) fail(KF_NO_RESOURCES, "no room for a kernel");
    loaded++;
    return cpu_kind.load(device, scratch, kernel, cached);
}

static void unload_rigged(const Device *device, void *code) {
    loaded--;
    cpu_kind.unload(device, code);
}

static Program *rigged_program(kf_tensor args[3]) {
    static const char text[] = "fn f(x: f32[1000], mut m: f32[1000]) { m += x; return exp(m) }";
    Graph *graph;
    propagate(kf_parse(text, strlen(text), NULL, NULL, &graph));
    for (int a = 0; a < 3; a++) {
        args[a] = tensor_for(&arena, &graph->args.items[a], NULL);
        tensor_allocate(&arena, &args[a]);
        if (a < 2) fill_random(&arena, graph, NULL, 1, a, &args[a]);
    }
    static DeviceKind rigged;
    rigged = cpu_kind;
    rigged.run = run_rigged;
    rigged.load = load_rigged;
    rigged.unload = unload_rigged;
    loads_left = -1;
    Device device = device_open("cpu", NULL);
    device.kind = &rigged;
    Program *program;
    program_create(graph, &device, args, &program);
    kf_graph_free(graph);
    return program;
}

static Tuned tuned_with(int64_t quick, int64_t wrong) {
    quick_unroll = quick;
    wrong_unroll = wrong;
    kf_tensor args[3];
    Program *program = rigged_program(args);
    kf_tensor before[] = {tensor_copy(&arena, &args[1]), tensor_copy(&arena, &args[2])};
    Campaign campaign = {&arena, 100, .afresh = true};
    Variant *best = tune(&campaign, program, args, NULL);
    assert_int_equal(campaign.results.count, 1);
    assert_int_equal(picked_unroll(&best->plan->stages.items[0].dials.record.picks),
                     picked_unroll(&campaign.results.items[0].record.picks));
    for (int i = 0; i < 2; i++) assert_memory_equal(before[i].data, args[1 + i].data, 4000);
    variant_free(&program->device, best);
    program_free(program);
    return campaign.results.items[0];
}

GUARDED_TEST(the_quickest_wins) {
    for (int64_t unroll = 1; unroll <= 2; unroll++) {
        Tuned result = tuned_with(unroll, -1);
        assert_int_equal(picked_unroll(&result.record.picks), unroll);
        assert_int_equal(result.wrong, 0);
    }
}

GUARDED_TEST(a_wrong_schedule_never_wins) {
    Tuned result = tuned_with(1, 1);
    assert_int_not_equal(picked_unroll(&result.record.picks), 1);
    assert_int_equal(result.wrong, 1);
}

typedef struct {
    Program *program;
    kf_tensor args[3];
} Subject;

static void tune_afresh(void *context) {
    const Subject *subject = context;
    tune(&(Campaign){&arena, 100, .afresh = true}, subject->program, subject->args, NULL);
}

// The default is built twice, and then a rival.
GUARDED_TEST(a_failed_build_frees_each_kernel_once) {
    for (int loads = 0; loads < 3; loads++) {
        Subject subject;
        subject.program = rigged_program(subject.args);
        loads_left = loads;
        assert_int_equal(attempt(tune_afresh, &subject), KF_NO_RESOURCES);
        program_free(subject.program);
        assert_int_equal(loaded, 0);
    }
}

int main(void) {
    omp_set_num_threads(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_quickest_wins),
        cmocka_unit_test(a_wrong_schedule_never_wins),
        cmocka_unit_test(a_failed_build_frees_each_kernel_once),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
