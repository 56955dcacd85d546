// Other programs, such as compilers. Their files pass through memory.
#pragma once

#include "runtime/cache.h"

// The path at which a program finds the file that becomes its `output`.
#define PROCESS_OUTPUT "/proc/self/fd/3"

// Both texts are followed by a zero.
typedef struct {
    bool succeeded;
    Bytes messages; // its standard output and standard error
    Bytes output;
} Process;

// Runs words[0], found on PATH, to its end. `words` ends with NULL, and no shell sees them. Fails
// with KF_UNSUPPORTED if there is no such program.
Process run_process(Arena *arena, const char *const *words, const char *input);

// A descriptor, for the caller to close.
int memory_file(Bytes contents);
// All of a regular file, followed by a zero. `data` is NULL, with errno set, if it cannot be read
// or has more than `limit` bytes.
Bytes read_whole_file(Arena *arena, const char *path, size_t limit);
