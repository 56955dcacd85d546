// The checker: cases derived from a graph, a candidate to run on them, and the verdict on one run.
// docs/check.md states the suites and the rule.
#pragma once

#include "check/inputs.h"

// ---- What is checked ----

typedef struct {
    bool given;
    double lo, hi; // both included
} Span;

typedef struct {
    kf_tensor pinned; // with data, every case has these values
    Span range;
    bool symmetric; // in its last two dimensions
} InputLimits;

typedef struct {
    int64_t multiple; // 0 for any
    Span range;
} SizeLimits;

// Start with problem_new, then state what the candidate counts on.
typedef struct {
    const Graph *graph;
    uint64_t seed;
    Sizes fixed;         // the known ones are the same in every case
    SizeLimits *sizes;   // by symbol slot
    InputLimits *inputs; // by parameter
    const struct Survey *survey;
} Problem;

Problem *problem_new(Arena *arena, const Graph *graph);
// Of a size, or of an input's values.
void problem_state_range(Arena *arena, Problem *problem, const char *name, double lo, double hi);
void problem_state_multiple(Arena *arena, Problem *problem, const char *name, int64_t multiple);
void problem_state_symmetry(Arena *arena, Problem *problem, const char *name);

// ---- Cases ----

typedef struct Case {
    const Problem *problem;
    const char *suite;
    int64_t *sizes; // by symbol slot
    double work;    // elements and products, roughly
    bool special;   // it has NaN or infinite inputs
    bool ordinary;  // its inputs are such as benchmarks use
    const struct Recipe *recipe;
    uint64_t seed;
    bool empty; // a size is 0, which a kernel may refuse
    bool twice; // a call with other values comes first, at the same addresses
    // From case_prepare, by argument. Outputs have a shape but no data.
    kf_tensor *args;
    const struct Bound **expected; // for the results
} Case;

typedef VEC(Case) Cases;
typedef VEC(const char *) Words;

// Every case, with no data yet. The cases of a suite are adjacent, and cheap suites come first.
Cases derive_cases(Arena *arena, const Problem *problem);
// Those of the named suites, or all if none is named, less those that are skipped.
Cases cases_of_suites(Arena *arena, Cases all, Words only, Words skipped);
// `count` cases of uniform inputs at one aligned shape: what benchmarks check.
Cases plain_cases(Arena *arena, const Problem *problem, int count);
// Makes the inputs and runs the oracle. The case then serves any number of candidates, from any
// thread. Returns false if the graph itself refuses these inputs, as it does a bad index.
bool case_prepare(Arena *arena, Case *test);
// The same for a case that has its `args`.
bool case_consult(Arena *arena, Case *test);

// ---- Candidates ----

enum { FENCE_BYTES = 4096 };

typedef struct {
    const int64_t *sizes;
    // One for each argument: row-major, in host memory, aligned to 256 bytes, with FENCE_BYTES of
    // fence on either side. Outputs hold poison. A device that cannot report a stray access gets
    // the fences too, and everything comes back from it, inputs included.
    const kf_tensor *args;
    bool again;    // the previous call's addresses, with new values
    bool *gave_up; // to be set if the fault is only that the kernel ran for too long
} CandidateCall;

// `run` fails with KF_FAULT if the kernel faulted. Any other failure ends the check.
typedef struct {
    void (*run)(void *context, const CandidateCall *call);
    void *context;
} Candidate;

// What a call left behind.
typedef struct {
    kf_tensor *args;
    const char *fault; // the candidate's message, or NULL
    // The arguments whose fence was written, and that changed though they are not `mut`; or -1.
    int fenced, changed;
    bool gave_up;
} Outcome;

// The case needs only its `problem`, `sizes` and `args`.
Outcome case_run(Arena *arena, const Case *test, Candidate candidate);
// What outputs are filled with.
int poison_byte(kf_dtype dtype);

// ---- Verdicts ----

typedef enum { RULE_BOUNDS, RULE_TOLERANCE, RULE_SOL, RULE_KERNELBENCH } RuleKind;

// A zeroed Rule is the default.
typedef struct {
    RuleKind kind;
    double atol, rtol; // |got - expected| <= atol + rtol |expected|
    bool strict;       // what would be a warning fails
} Rule;

// `benchmark` is "sol", "kernelbench" or NULL, and a tolerance that was not given is NaN.
Rule stated_rule(Arena *arena, const Graph *graph, const char *benchmark, double atol, double rtol);

#define FOR_EACH_FINDING(X)                                                                        \
    X(FAULT, "fault")         /* the device or the simulator reported one */                       \
    X(FENCE, "fence")         /* a write outside a buffer */                                       \
    X(INPUT, "changed-input") /* of one that is not `mut` */                                       \
    X(VALUE, "value")         /* an element is wrong, or still poison */                           \
    X(SPECIAL, "special")     /* the same, where NaN or an infinite input is involved */           \
    X(ZERO_SIGN, "zero-sign")

#define AS_FINDING(id, name) FINDING_##id,
typedef enum { FOR_EACH_FINDING(AS_FINDING) FINDING_COUNT } Finding;

const char *finding_name(Finding finding);

// The elements of one result that share a finding.
typedef struct {
    int arg;
    int64_t count, worst;
} Mismatch;

typedef struct {
    unsigned failed, warned;       // sets of 1 << Finding. After a fault no value is judged
    Mismatch wrong[FINDING_COUNT]; // for FINDING_VALUE and those after it
} Verdict;

// `test` has been prepared. One outcome may be judged by several rules.
Verdict case_judge(const Case *test, const Outcome *outcome, Rule rule);
// What is wrong with one element of a result, or FINDING_COUNT. `excess` grows with its error.
Finding element_finding(const Case *test, const Outcome *outcome, Rule rule, int arg, int64_t at,
                        double *excess);
