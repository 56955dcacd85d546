// The smallest set of suites that kills what all of them kill, by an exact search.
#include "mutate/trial.h"

// Returns `chosen` with at most `left` more suites, such that it meets every set; or 0.
static SuiteSet extend(const SuiteSet *sets, int count, SuiteSet chosen, SuiteSet barred,
                       int left) {
    const SuiteSet *narrowest = NULL;
    for (const SuiteSet *set = sets; set < sets + count; set++) {
        if (!*set || *set & chosen) continue;
        if (!narrowest ||
            __builtin_popcountll(*set & ~barred) < __builtin_popcountll(*narrowest & ~barred))
            narrowest = set;
    }
    if (!narrowest) return chosen;
    for (SuiteSet rest = left ? *narrowest & ~barred : 0; rest; rest &= rest - 1) {
        SuiteSet suite = rest & -rest;
        SuiteSet cover = extend(sets, count, chosen | suite, barred, left - 1);
        if (cover) return cover;
        barred |= suite;
    }
    return 0;
}

SuiteSet smallest_cover(const SuiteSet *sets, int count) {
    SuiteSet cover = 0;
    for (int size = 1; !cover && size <= MAX_SUITES; size++)
        cover = extend(sets, count, 0, 0, size);
    return cover;
}
