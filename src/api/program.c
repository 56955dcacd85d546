// The public calls that compile and run.
#include "runtime/program.h"

#include "api/host.h"
#include "profile/profile.h"
#include "runtime/rehearsal.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct {
    Graph *graph;
    Program *program, **created;
    const char *name; // of a device or a target
    const kf_tensor *args;
    size_t count;
    char **text;
    void *stream;
    Repeat *repeat;
} Request;

static void check_count(const Graph *graph, const Request *r) {
    if (r->count != (size_t)graph->args.count || (r->count && !r->args))
        fail(KF_BAD_INPUT, "'%s' takes %d arguments (%d parameters, then its outputs), not %zu",
             graph->name, graph->args.count, graph->param_count, r->args ? r->count : 0);
}

static void compile(void *context) {
    const Request *r = context;
    if (r->args) check_count(r->graph, r);
    Device device = device_open(r->name, NULL);
    program_create(r->graph, &device, r->args, r->created);
}

static void run(void *context) {
    const Request *r = context;
    check_count(r->program->graph, r);
    if (r->repeat)
        program_run_again(r->program, r->args, r->repeat);
    else
        program_run(r->program, r->args, r->stream);
}

static void synchronize(void *context) {
    const Request *r = context;
    program_synchronize(r->program, r->stream);
}

static void run_staged(void *context) {
    const Request *r = context;
    check_count(r->program->graph, r);
    program_run_from_host(r->program, r->args);
}

static void synchronize_named(void *context) {
    Program none = {.device = device_open(((const Request *)context)->name, NULL)};
    program_synchronize(&none, NULL);
}

static void describe(void *context) {
    const Request *r = context;
    *r->text = r->name ? program_emit(r->program, r->name) : program_explain(r->program);
}

static kf_status null_argument(const char *function) {
    return refuse(KF_BAD_INPUT, "%s: an argument is NULL", function);
}

kf_status kf_compile(kf_graph *graph, const char *device, const kf_tensor *like, size_t count,
                     kf_program **program) {
    if (program) *program = NULL;
    if (!graph || !device || !program) return null_argument(__func__);
    return attempt(compile, &(Request){graph, .created = program, .name = device, .args = like,
                                       .count = count});
}

kf_status kf_run(kf_program *program, const kf_tensor *args, size_t count, void *stream) {
    if (!program) return null_argument(__func__);
    return attempt(run,
                   &(Request){.program = program, .args = args, .count = count, .stream = stream});
}

kf_status kf_synchronize(kf_program *program, void *stream) {
    if (!program) return null_argument(__func__);
    return attempt(synchronize, &(Request){.program = program, .stream = stream});
}

void kf_program_free(kf_program *program) { program_free(program); }

kf_status kf_explain(kf_program *program, char **json) {
    if (json) *json = NULL;
    if (!program || !json) return null_argument(__func__);
    return attempt(describe, &(Request){.program = program, .text = json});
}

kf_status kf_emit(kf_program *program, const char *target, char **text) {
    if (text) *text = NULL;
    if (!program || !target || !text) return null_argument(__func__);
    return attempt(describe, &(Request){.program = program, .name = target, .text = text});
}

void kf_free(char *text) { free(text); }

kf_status run_from_host(kf_program *program, const kf_tensor *args, size_t count, Repeat *repeat) {
    return attempt(program->device.kind->allocate ? run_staged : run,
                   &(Request){.program = program, .args = args, .count = count, .repeat = repeat});
}

static void profile(void *context) {
    const Request *r = context;
    check_count(r->program->graph, r);
    json_t *json = profile_call(r->program, r->args, r->stream, device_limits(&r->program->device));
    json_decref(atomic_exchange(&r->program->profile, json));
}

kf_status profile_next(kf_program *program, const kf_tensor *args, size_t count,
                       void *const *stream) {
    const Device *device = &program->device;
    if (!can_be_timed(device) || (device->kind->allocate && !stream)) return KF_OK;
    return attempt(profile, &(Request){.program = program,
                                       .args = args,
                                       .count = count,
                                       .stream = stream ? *stream : NULL});
}

void use_tuning(kf_program *program) { program->tunes = can_be_timed(&program->device); }
void use_cuda_graphs(kf_program *program) { program->device.replays = true; }

kf_status synchronize_device(const char *name) {
    return attempt(synchronize_named, &(Request){.name = name});
}
