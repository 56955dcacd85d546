// A graph's kernels as source for another program, with what it must know to launch them. No
// device is needed.
#pragma once

#include "emit/emit.h"
#include "graph/graph.h"

#include <jansson.h>

typedef struct {
    const Graph *graph;
    const kf_tensor *args; // the call to plan for; of its data, nothing counts
    const int64_t *sizes;
    const char *language; // or "ir", for every stage of the compiler
    const char *chip;     // NULL: `own` if the language is for it, or else the language's first
    const Target *own;    // may be NULL
} SourceOrder;

// Of the JSON that says how to launch kernels. It changes only if a reader could go wrong.
enum { LAUNCH_FORMAT_VERSION = 1 };

// The target for a language and one of its chips, or for NULL its first, with its printer.
Target source_target(Arena *arena, const char *language, const char *chip, const Printer **printer);
// This adds the chip and, for a GPU, its entries to the object `facts`.
const char *source_text(Arena *arena, const SourceOrder *order, json_t *facts);

// ---- launch_facts.c ----

typedef struct Plan Plan;

// Appends what a host needs to call a plan, and returns that item. `names` are its kernels'.
json_t *add_entry_facts(Arena *arena, json_t *entries, const Printer *printer, const Plan *plan,
                        const char *const *names);
// Sets "guards": the conditions on sizes that a call must meet, as inequalities.
void add_guard_facts(Arena *arena, json_t *object, const Plan *plan);
// An entry for people, with the kernel of one stage.
const char *entry_comment(Arena *arena, const json_t *entry, size_t stage);
// Names are the user's bytes, which need not be UTF-8: bytes past ASCII then become `?`.
json_t *text_json(const char *text);
