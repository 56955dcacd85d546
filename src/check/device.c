#include "check/device.h"

void generated_free(Generated *generated) {
    const Program *program = generated->program;
    for (int a = 0; generated->blocks && a < program->graph->args.count; a++)
        if (generated->blocks[a])
            program->device.kind->release(&program->device, generated->blocks[a]);
    generated->blocks = NULL;
    arena_free(&generated->arena);
}

static size_t fenced_bytes(const kf_tensor *tensor) {
    return tensor_bytes(tensor) + 2L * FENCE_BYTES;
}

static void run_generated(void *context, const CandidateCall *call) {
    Generated *generated = context;
    Program *program = generated->program;
    const Device *device = &program->device;
    int count = program->graph->args.count;
    if (!device->kind->allocate) {
        program_run(program, call->args, NULL);
        return;
    }
    if (!call->again) {
        generated_free(generated);
        generated->blocks = NEW_ARRAY(&generated->arena, char *, count);
    }
    kf_tensor *args = arena_copy(&generated->arena, call->args, (size_t)count * sizeof *args);
    for (int a = 0; a < count; a++) {
        if (program->graph->args.items[a].role == KF_SCALAR) continue;
        char **block = &generated->blocks[a];
        if (!*block) *block = device->kind->allocate(device, fenced_bytes(&args[a]));
        device->kind->upload(device, *block, (char *)args[a].data - FENCE_BYTES,
                             fenced_bytes(&args[a]));
        args[a].data = *block + FENCE_BYTES;
    }
    program_run(program, args, NULL);
    program_synchronize(program, NULL);
    for (int a = 0; a < count; a++)
        if (generated->blocks[a])
            device->kind->download(device, (char *)call->args[a].data - FENCE_BYTES,
                                   generated->blocks[a], fenced_bytes(&args[a]));
}

Candidate generated_candidate(Generated *generated) {
    return (Candidate){run_generated, generated};
}
