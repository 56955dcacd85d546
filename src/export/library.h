// What the files of this folder share.
#pragma once

#include "emit/emit.h"
#include "export/export.h"
#include "plan/plan.h"

// ---- hosts.c ----

// How a language's kernels are called. Its text is in hosts/, in named sections.
typedef struct {
    const char *language, *text;
    const char *ending, *kernels_ending; // of the source; of kernels that are built at run time
    const char *compiler, *libraries, *arch_flag;
} Host;

typedef struct {
    const Plan *plan;
    const char **names; // of its kernels, by stage
    int *numbers;       // and their places in the library
} Choice;

typedef struct {
    const ExportFunction *given;
    const Graph *graph;
    const char *name;
    const char **fields, **size_fields; // by argument, and by symbol
    int64_t *weight_offsets;            // by parameter; NULL if it has no weights
    VEC(Choice) variants;               // in the order that they are tried
} Routine;

typedef struct {
    Arena *arena;
    const char *name, *stem; // of symbols, and of files
    const Host *host;
    const Printer *printer;
    Target target;
    int threads;
    VEC(Routine) functions;
    VEC(NamedKernel) kernels;
    Table kernel_texts;
    int64_t weight_bytes;
} Library;

const Host *host_named(Arena *arena, const char *language);
// Appends a section of the host's text, or else of the common one, or else nothing. In it `$`
// stands for the library's name and `@` for `subject`.
void print_section(Text *text, const Library *library, const char *section, const char *subject);

// Whether tensors are a buffer object and an offset, rather than a pointer.
static inline bool has_buffers(const Library *library) { return library->host->kernels_ending; }

// ---- variants.c ----

void choose_variants(Library *library, Routine *function);

// ---- spelling.c ----

// Letters, digits and single underscores.
const char *c_identifier(Arena *arena, const char *name);
void name_fields(Arena *arena, Routine *function);
// A string literal, for any bytes.
const char *c_string(Arena *arena, const char *text);
// In terms of `a`, a pointer to the function's arguments.
const char *c_size(Arena *arena, const Routine *function, const Expr *expr);
const char *c_rough_size(Arena *arena, const Routine *function, const Expr *expr); // a double
const char *c_not_negative(Arena *arena, const Routine *function, const Expr *margin);
const char *c_type(kf_dtype dtype);
const char *c_literal(Arena *arena, kf_dtype dtype, Bits bits);
// The type of an argument's field, and the cast to it, which buffer objects do without.
const char *field_type(const Library *library, const Arg *arg);
const char *field_cast(const Library *library, const Arg *arg);
// "f32[rows, 64]"
const char *type_in_words(Arena *arena, const Arg *arg);

static inline Origin origin_of(const Routine *function, int arg) {
    return arg < function->graph->param_count ? function->given->origins[arg] : FROM_CALLER;
}

// ---- One for each file of an export ----

const char *header_text(const Library *library);
const char *kernels_text(const Library *library);
const char *launcher_text(const Library *library);
const char *example_text(const Library *library);
const char *self_test_text(const Library *library);
const char *binding_text(const Library *library, const Binding *binding);

// ---- slots.c ----

// The statements that launch one stage. Functions that they need go to `before`.
void print_stage(Text *text, Text *before, const Library *library, const Routine *function,
                 const Choice *variant, int stage);
