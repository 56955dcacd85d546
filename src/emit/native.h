// The PTX of NVIDIA's own instructions, which the PTX printer prints and the CUDA one wraps.
#pragma once

#include "kernel/native.h"

// Each lists its registers, with commas between.
typedef struct {
    const char *args[INST_ARGS], *result, *sums;
} NativeOperands;

const char *native_text(Arena *arena, const Native *native, NativeOperands operands);
// A name that tells it from every other.
const char *native_name(Arena *arena, const Native *native);
// How many lanes of an argument it takes.
int native_lanes(Val inst, int arg);
