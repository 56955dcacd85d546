// Fault reports.
#include "sim/machine.h"

#include <stdarg.h>
#include <stdio.h>

#define AS_FAULT_INFO(id, name, result) {name, CU_ERROR_##result},
static const struct {
    const char *name;
    CuResult result;
} fault_info[] = {FOR_EACH_SIM_FAULT(AS_FAULT_INFO)};

const char *sim_fault_name(SimFaultKind kind) { return fault_info[kind].name; }
CuResult sim_fault_result(SimFaultKind kind) { return fault_info[kind].result; }

#define AS_CLASS_NAME(id, name) name,
const char *sim_class_name(SimClass which) {
    static const char *const names[] = {FOR_EACH_SIM_CLASS(AS_CLASS_NAME)};
    return names[which];
}

static SimSource source_of(const Module *module, Line line) {
    const char *file = line.line ? table_find(&module->files, &line.file, sizeof line.file) : NULL;
    return file ? (SimSource){file, line.line} : (SimSource){0};
}

SimPlace sim_line_of(const Module *module, const Inst *inst) {
    return (SimPlace){inst->ptx_line, source_of(module, inst->source),
                      source_of(module, inst->innermost)};
}

SimPlace sim_place(const Launch *launch, const Inst *inst, uint64_t ordinal, uint32_t thread) {
    SimPlace place = sim_line_of(launch->kernel->module, inst);
    for (int axis = 0; axis < 3; thread /= launch->block[axis++])
        place.thread[axis] = thread % launch->block[axis];
    sim_block_index(launch, ordinal, place.block);
    return place;
}

void sim_blame(Cluster *cluster, const Buffer *buffer, int64_t offset) {
    cluster->fault.offset = offset;
    cluster->fault.buffer = buffer->name ? buffer->name
                                         : formatted(&cluster->arena, "the buffer at 0x%llx",
                                                     (unsigned long long)buffer->base);
}

// In a function from another file, the line to report is that of the call that led there.
static Line own_line(const Warp *warp, const Inst *inst, unsigned lane) {
    const Function *kernel = warp->launch->kernel;
    const Path *path = NULL;
    for (int i = 0; i < warp->path_count; i++)
        if (warp->paths[i].mask >> lane & 1 && warp->paths[i].pc == inst) path = &warp->paths[i];
    uint32_t frame = path ? path->frame : 0;
    while (frame && (!inst->source.line || inst->source.file != kernel->file)) {
        inst = sim_caller(warp, frame, lane);
        frame -= inst->function->slots;
    }
    return inst->source;
}

void sim_raise(Warp *warp, const Inst *inst, unsigned lane, SimFaultKind kind, const char *format,
               ...) {
    Cluster *cluster = warp->cluster;
    char what[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    if (warp->issuer) lane = first_lane(warp->issuer);
    SimFault *fault = &cluster->fault;
    fault->kind = kind;
    fault->kernel = cluster->launch->kernel->name;
    fault->what = formatted(&cluster->arena, "%s", what);
    fault->place = place_in(warp, inst, lane);
    fault->place.source = source_of(inst->function->module, own_line(warp, inst, lane));
    fail(KF_FAULT, "%s", what);
}

static void print_place(Text *text, const SimPlace *place) {
    if (place->source.file) text_printf(text, "%s:%d, ", place->source.file, place->source.line);
    text_printf(text, "PTX line %d, block (%u, %u, %u), thread (%u, %u, %u)", place->ptx_line,
                place->block[0], place->block[1], place->block[2], place->thread[0],
                place->thread[1], place->thread[2]);
}

SimFault *sim_copy_fault(Arena *arena, const SimFault *fault) {
    SimFault *copy = arena_copy(arena, fault, sizeof *fault);
    const char **strings[] = {&copy->kernel,           &copy->what,
                              &copy->buffer,           &copy->place.source.file,
                              &copy->place.inner.file, &copy->other.source.file,
                              &copy->other.inner.file};
    for (int i = 0; i < COUNT_OF(strings); i++)
        if (*strings[i]) *strings[i] = arena_string(arena, *strings[i], strlen(*strings[i]));
    return copy;
}

void sim_report(Context *context, const SimFault *fault) {
    context->fault = sim_copy_fault(&context->results, fault);
    Text text = {&context->results};
    text_printf(&text, "%s in %s: %s", sim_fault_name(fault->kind), fault->kernel, fault->what);
    if (fault->place.ptx_line) text_printf(&text, ", at "), print_place(&text, &fault->place);
    if (fault->buffer)
        text_printf(&text, ", byte %lld of %s", (long long)fault->offset, fault->buffer);
    if (fault->other.ptx_line) text_printf(&text, "; see also "), print_place(&text, &fault->other);
    fail(KF_FAULT, "%s", text_string(&text));
}
