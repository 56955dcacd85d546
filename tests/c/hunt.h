// Decides whether a mutant counts, by looking at random for an input on which it faults or differs
// from the original kernel. It shares no suite, oracle or verdict with the checker that it
// measures.
#pragma once

#include "base/random.h"
#include "textbook.h"
#include "user/signature.h"

// Goes into the key of every saved result. Raise it when the inputs or the rule change.
enum { HUNT_VERSION = 1 };

// A hunt can go on from here.
typedef struct {
    bool found;
    int64_t tried; // inputs; the last is the one found
    double seconds;
} Progress;

typedef struct {
    const Mutant *mutant;
    Progress *progress;
} Quarry;

typedef struct Hunt Hunt;

// Gives the book its kernels and mutants.
Hunt *hunt_open(Arena *arena, Textbook *book);
// Goes on with each until something is found, or it has had this much CPU time. They share their
// inputs, and each is charged what a hunt of its own would take to make and try the same ones.
void hunt_mutants(Hunt *hunt, const Quarry *quarries, int count, double seconds);
// The input that was found, and what it showed.
const char *hunt_witness(Hunt *hunt, const Mutant *mutant, const Progress *progress);
void hunt_close(Hunt *hunt);

// ---- hunt_inputs.c ----

typedef VEC(double) Numbers;

// What costs more than is usual is taken that much more rarely, so large inputs get their share of
// the time and no more.
bool is_affordable(Random *random, double cost, double usual);
// Returns false if these sizes are not to be used.
bool draw_sizes(const Problem *problem, Random *random, int64_t *sizes);
// Finite values, some of them at or near `constants`.
void draw_values(Random *random, Numbers constants, const kf_tensor *tensor);
void make_symmetric(const kf_tensor *tensor);
