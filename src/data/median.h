// The middle of some samples.
#pragma once

#include <stdlib.h>

static inline int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

// Sorts them. Of two in the middle it is the lower, and of none it is 0.
static inline double median(double *samples, int count) {
    qsort(samples, (size_t)count, sizeof *samples, ascending);
    return count ? samples[(count - 1) / 2] : 0;
}
