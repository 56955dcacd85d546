#include "profile/profile.h"

#include "data/fields.h"
#include "data/median.h"
#include "runtime/rehearsal.h"

#include <math.h>
#include <omp.h>

enum { FEWEST_ROUNDS = 3, MOST_ROUNDS = 31 };

static const double seconds_in_all = 0.2;

typedef struct {
    const Program *program;
    const kf_tensor *args;
    void *stream;
    Limits limits;
    Rehearsal rehearsal;
    Variant *variant;
    json_t *json;
} Profiling;

static void add_time(json_t *kernel, double seconds, Limits limits) {
    double least = fmax(json_amount(kernel, "bytes") / limits.bytes_per_second,
                        json_amount(kernel, "flops") / limits.flops_per_second);
    json_object_update_new(kernel, json_pack("{sf sf sf}", "run_ms", 1e3 * seconds, "floor_ms",
                                             1e3 * least, "share", least / fmax(seconds, 1e-9)));
}

// It found the code that the program had compiled, and is to report what that took.
static void stand_in_for(Variant *variant, const Variant *listed) {
    if (!listed) return;
    variant->older = listed->older;
    variant->compile_ms = listed->compile_ms;
    for (int i = 0; i < MIN(variant->plan->stages.count, listed->plan->stages.count); i++)
        if (variant->kernels[i].code == listed->kernels[i].code)
            variant->kernels[i] = listed->kernels[i];
}

// A variant of its own, since a plan counts bytes and operations at the sizes that it was made for.
static void measure(void *context) {
    Profiling *p = context;
    Rehearsal *rehearsal = &p->rehearsal;
    rehearsal_open(rehearsal, p->program, p->args, p->stream);
    p->variant = variant_build(p->program, p->args, rehearsal->sizes, NULL);
    int stages = p->variant->plan->stages.count, rounds = 0;
    double *seconds = NEW_ARRAY(&rehearsal->arena, double, stages);
    double(*samples)[MOST_ROUNDS] = arena_alloc(&rehearsal->arena, (size_t)stages, sizeof *samples);
    rehearse(rehearsal, p->variant, seconds);
    double end = omp_get_wtime() + seconds_in_all;
    for (; rounds < MOST_ROUNDS && (rounds < FEWEST_ROUNDS || omp_get_wtime() < end); rounds++) {
        rehearse(rehearsal, p->variant, seconds);
        for (int i = 0; i < stages; i++) samples[i][rounds] = seconds[i];
    }
    stand_in_for(p->variant, p->program->newest);
    p->json = variant_explain(p->program, p->variant);
    for (int i = 0; i < stages; i++)
        add_time(json_array_get(json_object_get(p->json, "kernels"), (size_t)i),
                 median(samples[i], rounds), p->limits);
    json_object_set_new(p->json, "limits",
                        json_pack("{sf sf}", "bytes_per_second", p->limits.bytes_per_second,
                                  "flops_per_second", p->limits.flops_per_second));
}

json_t *profile_call(const Program *program, const kf_tensor *args, void *stream, Limits limits) {
    Profiling p = {program, args, stream, limits};
    kf_status status = attempt(measure, &p);
    if (p.variant) variant_free(&program->device, p.variant);
    rehearsal_close(&p.rehearsal);
    propagate(status);
    return p.json;
}
