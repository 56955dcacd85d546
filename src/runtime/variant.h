// A plan with its kernels loaded: what a device runs.
#pragma once

#include "plan/plan.h"
#include "runtime/program.h"
#include "schedule/formula.h"

typedef struct {
    void *code; // from the device's `load`
    bool cached;
    double compile_ms;
} Loaded;

// It never changes once it is listed, so it is read without a lock.
struct Variant {
    Arena arena;
    const Plan *plan;
    Loaded *kernels;          // by stage
    const kf_tensor *example; // the call that it was made for; its data may be gone
    int threads;
    bool tuned;      // see Program.tunes
    uint64_t serial; // no other has it, even after this one is freed
    double compile_ms;
    Variant *older;
};

// In program.c. `sizes` are from graph_bind, and `tuning` is NULL for the file of records.
Variant *variant_build(const Program *program, const kf_tensor *args, const int64_t *sizes,
                       const Tuning *tuning);
// Returns false if the call does not fit.
bool variant_run(const Device *device, const Variant *variant, const kf_tensor *args,
                 const int64_t *sizes, void *stream);
void variant_free(const Device *device, Variant *variant);
// In report.c: a new object.
json_t *variant_explain(const Program *program, const Variant *variant);

// In loading.c. What has been loaded stays in `kernels` if this fails.
void load_kernels(const Device *device, Variant *variant, Arena *scratch);

// The bits of a slot that is no address.
static inline Bits slot_bits(const Slot *slot, const Graph *graph, const kf_tensor *args,
                             const int64_t *sizes, int phase) {
    switch (slot->kind) {
    case SLOT_SYMBOL: return (Bits)sizes[slot->source];
    case SLOT_SCALAR: return scalar_bits(&graph->args.items[slot->source], &args[slot->source]);
    case SLOT_FORMULA: return formula_bits(slot->formula, graph, args, sizes);
    case SLOT_PHASE: return (Bits)phase;
    default: return slot_size_bits(slot, sizes);
    }
}
