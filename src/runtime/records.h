// The file of tuning records. docs/tuning.md has its format.
#pragma once

#include "plan/plan.h"

// KERNFUSE_TUNING, or else a file in the cache's folder. NULL if the environment names neither.
const char *records_path(Arena *arena);
// With no records if there is no file. Fails, naming the place, on one that is damaged.
Tuning records_load(Arena *arena);
// Adds these to the file, in place of any for the same kernels. It is replaced whole or not at all,
// and keeps what other processes have added meanwhile.
void records_save(Arena *arena, const Record *records, int count);

// As plan_build, with the file's records unless the target has a tuning.
Plan *plan_with_records(Arena *arena, const Graph *graph, const kf_tensor *args,
                        const int64_t *sizes, Target target, int threads);
