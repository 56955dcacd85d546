// The problems of a file in bench/textbook, with their mutants.
#pragma once

#include "check/check.h"
#include "mutate/mutate.h"

typedef struct {
    const char *name, *launch, *path, *ptx;
    const char *comment; // all that the file says of it
    Graph *graph;        // the caller's to free
    Problem *problem;    // what its flags state
    Names zeroed;
    Names kernels;
    Mutants mutants;
} Textbook;

typedef VEC(Textbook) Textbooks;

// One for each "// problem FUNCTION FLAGS: LAUNCH" in a `.cu` file, whose functions are in the
// `.kf` file beside it. They have no kernels or mutants yet.
Textbooks read_textbooks(Arena *arena, const char *path);
