// A whole check: every case in turn, the first failure shrunk, and all of it told as JSON and text.
#pragma once

#include "check/check.h"

#include "data/fields.h"

// A case that has been run.
typedef struct {
    Arena arena; // holds the rest
    Case test;
    Outcome outcome;
    Verdict verdict;
} Trial;

// Start with the fields up to `context`, and end with inquiry_free whatever happens.
typedef struct {
    Cases cases;
    Candidate candidate;
    Rule rule;
    json_t *report;                                       // receives what docs/check.md lists
    void (*finished)(void *context, const json_t *suite); // may be NULL
    void *context;
    bool failed;
    Trial smallest; // if it failed
    Trial current;
} Inquiry;

void inquiry_run(Inquiry *inquiry);
void inquiry_free(Inquiry *inquiry);

// ---- shrink.c ----

// Replaces `inquiry->smallest` by ever smaller cases that fail in the same way.
void shrink_failure(Inquiry *inquiry);

// ---- explain.c ----

static inline Finding first_finding(unsigned set) { return (Finding)__builtin_ctz(set); }
json_t *sizes_json(const Case *test);
// What a finding consists of. With `mapped`, it includes a picture of where the errors lie.
json_t *finding_json(Trial *trial, Rule rule, Finding finding, bool mapped);
// Its inputs, and for each result `expected.NAME` and `got.NAME`.
NamedTensor *trial_tensors(Trial *trial, int *count);

// ---- tell.c: a report in words ----

// "rows = 3, n = 7"
const char *sizes_in_words(Arena *arena, const json_t *sizes);
const char *finding_in_words(Arena *arena, const json_t *finding);
const char *suite_in_words(Arena *arena, const json_t *suite);
// The warnings, and the failure or that there was none.
const char *verdict_in_words(Arena *arena, const json_t *report);

// ---- page.c ----

// One self-contained HTML page.
const char *report_page(Arena *arena, const json_t *report);
