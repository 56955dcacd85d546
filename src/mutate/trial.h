// Tries mutants against the checker's cases, on the simulator.
#pragma once

#include "check/check.h"
#include "mutate/mutate.h"
#include "sim/sim.h"

// ---- What is mutated ----

// One text of PTX.
typedef struct {
    const char *ptx;
    const char *title; // for reports, where it has no source file
    const char *about; // or NULL
    Names kernels;     // those that are launched; none for all
    bool launched;     // the subject sets it, and anybody may clear it
} Module;

typedef struct Subject Subject;
typedef struct OwnKernel OwnKernel;

// A candidate whose PTX can be replaced. Its modules may grow as it runs.
struct Subject {
    Candidate candidate;
    VEC(Module) modules;
    // Later runs have this text in the module's place, and the other modules as they were. Fails
    // if the simulator refuses it.
    void (*replace)(Subject *subject, int module, const char *ptx);
    // As on hardware, nothing searches for races or unwritten values, and buffers have neighbours.
    void (*configure)(Subject *subject, SimOptions options, bool as_hardware);
};

// `own` has run, on the simulator.
Subject *own_subject(Arena *arena, OwnKernel *own);
// `candidate` runs `program`, which is for the simulator. Afterwards it is fit only to be freed.
Subject *generated_subject(Arena *arena, kf_program *program, Candidate candidate);

// ---- Trials ----

enum { MAX_SUITES = 64, PLAIN_INPUTS = 5, PLAIN_TOLERANCES = 2 };

extern const double plain_tolerances[PLAIN_TOLERANCES];

typedef uint64_t SuiteSet;

typedef struct {
    Case *test;
    int suite;
    uint64_t budget; // warp instructions for one block of a mutant
    bool costly;
    VEC(int) modules; // those that it launches
} Probe;

typedef VEC(Probe) Probes;

typedef struct {
    Subject *subject;
    Rule rule;
    Names suites;
    Probes derived, plain;
    bool plain_passes[PLAIN_TOLERANCES]; // the original; a check that does not kills nothing
} Testbed;

// Prepares the cases, and runs the original on each. It must have passed them.
Testbed open_testbed(Arena *arena, Subject *subject, Cases cases, Rule rule);
// Puts the mutant in its module's place. Returns false if the module's target cannot have it.
bool bring_mutant(const Testbed *bed, int module, const Mutant *mutant);

typedef struct {
    SuiteSet suites;
    unsigned findings; // of the first case that killed it
} Kill;

// With `every_suite` it goes on after a kill, though not to costly cases.
Kill try_suites(const Testbed *bed, int module, const Mutant *mutant, bool every_suite);
// Whether a case shows a wrong value, as on hardware. A fault is no kill here.
bool try_values(const Testbed *bed, int module);
// The check that benchmarks make, at each tolerance and as on hardware. A fault is a kill.
void try_plain(const Testbed *bed, int module, bool killed[PLAIN_TOLERANCES]);

// ---- workers.c ----

typedef struct {
    const Mutant *mutant;
    int module;
    SuiteSet killers;
    bool plain[PLAIN_TOLERANCES];
} Result;

typedef VEC(Result) Results;

// Every mutant against every suite and the plain check. It forks a process for each further thread
// that OpenMP would use, so it is for the command and not for a host of the library.
Results try_all_mutants(Arena *arena, const Testbed *bed,
                        void (*progress)(void *context, int done, int total), void *context);

// ---- cover.c ----

// As few suites as can be, such that each set that is not empty holds one of them.
SuiteSet smallest_cover(const SuiteSet *sets, int count);
