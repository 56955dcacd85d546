// Finds the known word that a mistyped one was probably meant to be.
#pragma once

#include "base/text.h"

// Start with `Spelling spelling = {arena, typed}`.
typedef struct {
    Arena *arena;
    const char *typed, *best;
    int distance;
} Spelling;

// `words` are separated by spaces.
void spelling_consider(Spelling *spelling, const char *words);
// "; did you mean 'x'?", or "" if no word came close.
const char *spelling_hint(const Spelling *spelling);
// Whether `word` is one of `words`.
bool word_among(const char *word, const char *words);
// Fails: "unknown `what` 'name'", with the nearest of `choices`, or else all of them.
_Noreturn void refuse_choice(Arena *arena, const char *what, const char *name, const char *choices);
