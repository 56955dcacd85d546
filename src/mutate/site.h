// What the operators work with: one instruction, and ways to rewrite it.
#pragma once

#include "base/dtype.h"
#include "mutate/listing.h"

typedef struct {
    Arena *arena;
    const Routine *routine;
    const Statement *at;
    Mutants *mutants;
    Table *planted; // edits, so that two operators do not give one mutant twice
} Site;

// A rewrite is instructions with "; " between them, each of which gets the site's guard.
//
//   $0 to $9  the site's operands        $=  the site's instruction
//   $o        its opcode                 $m  its modifiers: ".rn.f32"
//   $t        its type                   $T  a spare register of that type
//   $B        its width in bits
//
// kf_h, kf_w, kf_x and kf_d are spare registers of 16, 32, 32 and 64 bits.
Edit rewrite_edit(const Site *site, const char *rewrite);
// Adds a mutant, unless it changes nothing or is there already.
void plant(const Site *site, Family family, const char *change, const char *rewrite);
void plant_edits(const Site *site, Family family, const char *change, const Edit *edits, int count);

// Rewrites that are the site's instruction, but for one part.
const char *with_operand(const Site *site, int which, const char *operand);
const char *with_opcode(const Site *site, const char *opcode);
// The site's instruction, then `rewrite` for each register that it writes, which # stands for.
const char *then_each_result(const Site *site, const char *rewrite);
// The site's opcode with another modifier, or none, in the place of `old`.
const char *opcode_with(const Site *site, const char *old, const char *modifier);

static inline const char *operand_of(const Site *site, int which) {
    return which < site->at->operands.count ? site->at->operands.items[which] : "";
}

bool integer_constant(const char *operand, int64_t *value);
bool float_constant(const Site *site, int which, kf_dtype *dtype, double *value);
// A register or a variable, but no number, address or vector.
bool is_name(const char *operand);
// Whether it loads floats from global memory, whatever type it names.
bool loads_floats(const Site *site);

// An operator that needs no more than a rewrite.
typedef struct {
    const char *names; // of the instructions that it applies to
    Family family;
    const char *change, *rewrite;
} Operator;

void apply_operators(const Site *site, const Operator *operators, int count);

// ---- The operators, by what they look at ----

void mutate_floats(const Site *site);
void mutate_integers(const Site *site);
void mutate_control(const Site *site);
void mutate_memory(const Site *site);
void mutate_synchronisation(const Site *site);
void mutate_precision(const Site *site);
// Those that change many instructions at once. The site is the routine's first.
void mutate_routine_precision(const Site *site);
