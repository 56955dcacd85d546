// Arithmetic that is narrower than it should be: in one instruction, one source line, or all.
#include "mutate/site.h"

#include <string.h>

#define ARITHMETIC "add sub mul fma mad div sqrt rsqrt rcp ex2 lg2 sin cos tanh min max mma"

typedef enum { NARROW_F16, NARROW_BF16, NARROW_TF32, NARROW_F32, NARROW_FLUSH } Narrowing;

static const struct {
    const char *one, *line, *all; // the changes, or NULL where there is no such operator
} narrowings[] = {
    [NARROW_F16] = {"the result is rounded to f16", "the line computes in f16",
                    "the kernel computes in f16"},
    [NARROW_BF16] = {"the result is rounded to bf16", "the line computes in bf16",
                     "the kernel computes in bf16"},
    [NARROW_TF32] = {"the factors are rounded to TF32", "the line multiplies in TF32",
                     "the kernel multiplies in TF32"},
    [NARROW_F32] = {"the result is rounded to f32", "the line computes in f32",
                    "the kernel computes in f32"},
    [NARROW_FLUSH] = {NULL, NULL, "the kernel flushes subnormals to zero"},
};

static const char *flushed(const Site *site) {
    if (statement_is(site->at, "mma") || has_modifier(site->at, "ftz")) return NULL;
    return with_opcode(site, opcode_with(site, "f32", "ftz.f32"));
}

// NULL where it does not apply.
static const char *narrowed(const Site *site, Narrowing how) {
    const Statement *at = site->at;
    bool computes = statement_is(at, ARITHMETIC), is_f32 = computes && !strcmp(at->type, "f32");
    switch (how) {
    case NARROW_F16:
        if (!is_f32 && !loads_floats(site)) return NULL;
        return then_each_result(site, "cvt.rn.f16.f32 kf_h, #; cvt.f32.f16 #, kf_h");
    case NARROW_BF16: // Only sm_90 and later can widen it with `cvt`.
        if (!is_f32 && !loads_floats(site)) return NULL;
        return then_each_result(site, "cvt.rn.bf16.f32 kf_h, #; mov.b32 #, {0, kf_h}");
    case NARROW_F32:
        if (!computes || strcmp(at->type, "f64") != 0) return NULL;
        return then_each_result(site, "cvt.rn.f32.f64 kf_w, #; cvt.f64.f32 #, kf_w");
    case NARROW_FLUSH: return is_f32 ? flushed(site) : NULL;
    default:
        if (!is_f32 || !statement_is(at, "mul fma mad")) return NULL;
        return formatted(site->arena,
                         "cvt.rna.tf32.f32 kf_w, $1; cvt.rna.tf32.f32 kf_x, $2; "
                         "$o $0, kf_w, kf_x%s",
                         statement_is(at, "mul") ? "" : ", $3");
    }
}

void mutate_precision(const Site *site) {
    const Statement *at = site->at;
    for (int how = 0; how < COUNT_OF(narrowings); how++) {
        const char *rewrite = narrowings[how].one ? narrowed(site, how) : NULL;
        if (rewrite) plant(site, FAMILY_PRECISION, narrowings[how].one, rewrite);
    }
    if (!strcmp(at->opcode, "div.rn.f32"))
        plant(site, FAMILY_PRECISION, "the division is the fast one", "div.approx.f32 $0, $1, $2");
    if (statement_is(at, "cvt") && has_modifier(at, "rn") && !strcmp(at->type, "f32") &&
        has_modifier(at, "f16 bf16 f16x2 bf16x2"))
        plant(site, FAMILY_PRECISION, "it truncates where it should round",
              with_opcode(site, opcode_with(site, "rn", "rz")));
}

// Narrows the instructions from `site` on: those of its source line, or all.
static void narrow_together(Site site, Narrowing how, bool whole) {
    const Statement *end = site.routine->statements.items + site.routine->statements.count;
    SimSource line = site.at->place.source;
    VEC(Edit) edits = {0};
    for (Site each = site; each.at < end; each.at++) {
        if (!whole && each.at->place.source.line != line.line) continue;
        const char *rewrite = narrowed(&each, how);
        if (!rewrite) continue;
        if (!edits.count) site = each;
        PUSH(site.arena, edits, rewrite_edit(&each, rewrite));
    }
    if (edits.count)
        plant_edits(&site, FAMILY_PRECISION, whole ? narrowings[how].all : narrowings[how].line,
                    edits.items, edits.count);
}

void mutate_routine_precision(const Site *site) {
    Table seen = {0};
    EACH (statement, site->routine->statements) {
        int line = statement->place.source.line;
        void **slot = table_slot(&seen, site->arena, &line, sizeof line);
        if (*slot || !line) continue;
        *slot = statement;
        Site first = *site;
        first.at = statement;
        for (int how = 0; how < COUNT_OF(narrowings); how++)
            if (narrowings[how].line) narrow_together(first, how, false);
    }
    for (int how = 0; how < COUNT_OF(narrowings); how++) narrow_together(*site, how, true);
}
