// Plants faults in PTX text: every operator at every site, one mutant each.
// docs/mutants.md lists the operators.
#pragma once

#include "base/text.h"

#define FOR_EACH_FAMILY(X)                                                                         \
    X(ARITHMETIC, "arithmetic")                                                                    \
    X(BOUNDARY, "boundary")                                                                        \
    X(INDEXING, "indexing")                                                                        \
    X(PRECISION, "precision")                                                                      \
    X(SEMANTIC, "semantic")                                                                        \
    X(SYNCHRONISATION, "synchronisation")

#define AS_FAMILY(id, name) FAMILY_##id,
typedef enum { FOR_EACH_FAMILY(AS_FAMILY) FAMILY_COUNT } Family;

const char *family_name(Family family);

// `text` takes the place of the bytes from `start` up to `end`.
typedef struct {
    size_t start, end;
    const char *text;
} Edit;

typedef struct {
    Family family;
    const char *change;      // "`<=` for `<`"
    const char *instruction; // the first that is changed, as it was
    const char *file;        // NULL without line information
    int line, ptx_line;
    bool values_only; // it alters floats and nothing else, so it brings no race of its own
    VEC(Edit) edits;  // in the order of the text
} Mutant;

typedef VEC(Mutant) Mutants;
typedef VEC(const char *) Names;

// The mutants of the kernels that have these names in the PTX, or of all, and of what they call.
Mutants find_mutants(Arena *arena, const char *ptx, Names kernels);
// Its lines are numbered as the original's.
const char *mutant_text(Arena *arena, const char *ptx, const Mutant *mutant);
