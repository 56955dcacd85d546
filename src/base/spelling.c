#include "base/spelling.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_WORD = 40, MOST_EDITS = 3 };

// Insertions, deletions, replacements and swaps of neighbours. Case is free.
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    enum { CASE_BIT = 'a' - 'A' };
    int cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {0};
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            int best = i + j;
            if (i && j) {
                best = cost[i - 1][j - 1] + ((a[i - 1] | CASE_BIT) != (b[j - 1] | CASE_BIT));
                best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

void spelling_consider(Spelling *spelling, const char *words) {
    int typed = (int)strnlen(spelling->typed, LONGEST_WORD + 1);
    for (int length; *words; words += length + (words[length] == ' ')) {
        length = (int)strcspn(words, " ");
        if (MAX(typed, length) > LONGEST_WORD || abs(typed - length) > MOST_EDITS) continue;
        int distance = edit_distance(spelling->typed, typed, words, length);
        if (distance > MIN(MAX(typed, length) / 3, MOST_EDITS)) continue;
        if (spelling->best && distance >= spelling->distance) continue;
        spelling->best = arena_string(spelling->arena, words, (size_t)length);
        spelling->distance = distance;
    }
}

const char *spelling_hint(const Spelling *spelling) {
    return spelling->best ? formatted(spelling->arena, "; did you mean '%s'?", spelling->best) : "";
}

bool word_among(const char *word, const char *words) {
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (!strncmp(word, words, length) && !word[length]) return true;
    }
    return false;
}

void refuse_choice(Arena *arena, const char *what, const char *name, const char *choices) {
    Spelling spelling = {arena, name};
    spelling_consider(&spelling, choices);
    const char *hint = spelling.best ? spelling_hint(&spelling)
                       : *choices    ? formatted(arena, "; choose from: %s", choices)
                                     : "";
    fail(KF_BAD_INPUT, "unknown %s '%s'%s", what, name, hint);
}
