// Each kernel's time in one call, beside the least that the device would allow.
#pragma once

#include "profile/limits.h"

// A new object, as kf_explain's for exactly this call, with "limits" and each kernel's "run_ms",
// "floor_ms" and "share". `args` are in the device's memory, and stay as they are.
json_t *profile_call(const Program *program, const kf_tensor *args, void *stream, Limits limits);

// ---- page.c ----

// One self-contained HTML page.
const char *profile_page(Arena *arena, const json_t *profile);
