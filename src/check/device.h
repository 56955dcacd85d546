// Our own kernels as a candidate.
#pragma once

#include "check/check.h"
#include "runtime/program.h"

// Start with `Generated generated = {program}`, and end with generated_free.
typedef struct {
    Program *program;
    char **blocks; // by argument, with their fences, on a device with memory of its own
    Arena arena;
} Generated;

Candidate generated_candidate(Generated *generated);
void generated_free(Generated *generated);
