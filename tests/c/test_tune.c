// The tuner, on a CPU that is made to be slow, or wrong, with chosen schedules.
#include "testing.h"

#include "check/inputs.h"
#include "runtime/observer.h"
#include "runtime/tune.h"

#include <omp.h>
#include <stdlib.h>

static Arena arena;
static int64_t quick_unroll, wrong_unroll;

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

static Tuned tuned_with(int64_t quick, int64_t wrong) {
    static const char text[] = "fn f(x: f32[1000], mut m: f32[1000]) { m += x; return exp(m) }";
    quick_unroll = quick;
    wrong_unroll = wrong;
    Graph *graph;
    propagate(kf_parse(text, strlen(text), NULL, NULL, &graph));
    kf_tensor args[3];
    for (int a = 0; a < 3; a++) {
        args[a] = tensor_for(&arena, &graph->args.items[a], NULL);
        tensor_allocate(&arena, &args[a]);
        if (a < 2) fill_random(&arena, graph, NULL, 1, a, &args[a]);
    }
    kf_tensor before[] = {tensor_copy(&arena, &args[1]), tensor_copy(&arena, &args[2])};
    DeviceKind rigged = cpu_kind;
    rigged.run = run_rigged;
    Device device = device_open("cpu", NULL);
    device.kind = &rigged;
    Program *program;
    program_create(graph, &device, args, &program);
    Campaign campaign = {&arena, 100, .afresh = true};
    Variant *best = tune(&campaign, program, args, NULL);
    assert_int_equal(campaign.results.count, 1);
    assert_int_equal(picked_unroll(&best->plan->stages.items[0].dials.record.picks),
                     picked_unroll(&campaign.results.items[0].record.picks));
    for (int i = 0; i < 2; i++) assert_memory_equal(before[i].data, args[1 + i].data, 4000);
    variant_free(&device, best);
    program_free(program);
    kf_graph_free(graph);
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

int main(void) {
    omp_set_num_threads(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_quickest_wins),
        cmocka_unit_test(a_wrong_schedule_never_wins),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
