// Measures the checker on the kernels of bench/textbook. docs/mutants.md has the method.
#include "hunt.h"
#include "mutate/trial.h"
#include "runtime/process.h"
#include "user/candidate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define USAGE                                                                                      \
    "usage: tool_mutants FILE.cu RECORD SECONDS [--hunt-only] [--suites-only] [PROBLEM...]"
// A hunt that lasts longer is worth a call of ptxas.
#define FIRST_SECONDS 0.1
// Only survivors are hunted for longer. To find any other would raise the score.
#define KILLED_SECONDS 1.0
#define SAVED_EVERY 10.0

// What is known of a mutant.
typedef struct {
    CacheKey key;
    Progress progress;
    bool compared, equivalent; // by its machine code
} Entry;

enum {
    PLANTED,
    EQUIVALENT,
    COUNTED,
    KILLED,
    BY_VALUES,
    BY_PLAIN,
    COLUMNS = BY_PLAIN + PLAIN_TOLERANCES
};

typedef int Tally[COLUMNS];

typedef struct {
    Arena *arena;
    int count;
    char **words;
    double seconds;
    FILE *record; // entries as they are in memory; the last with a key holds
    Table entries;
    Tally tallies[FAMILY_COUNT];
    int vain; // survivors that do not count
    double vain_seconds, vain_inputs, shortest_vain, slowest_find;
} Measure;

static bool is_given(const Measure *measure, const char *word) {
    for (int i = 4; i < measure->count; i++)
        if (!strcmp(measure->words[i], word)) return true;
    return false;
}

// ---- The record ----

static Entry *entry_of(Measure *measure, CacheKey key) {
    void **slot = table_slot(&measure->entries, measure->arena, &key, sizeof key);
    if (!*slot) *slot = arena_copy(measure->arena, &(Entry){key}, sizeof(Entry));
    return *slot;
}

static void open_record(Measure *measure, const char *path) {
    measure->record = fopen(path, "a+");
    if (!measure->record) fail(KF_BAD_INPUT, "%s cannot be opened", path);
    for (Entry entry; fread(&entry, sizeof entry, 1, measure->record);)
        *entry_of(measure, entry.key) = entry;
}

static void save_entry(const Measure *measure, const Entry *entry) {
    if (!fwrite(entry, sizeof *entry, 1, measure->record) || fflush(measure->record))
        fail(KF_NO_RESOURCES, "the record cannot be written");
}

// The text ends with the source's path, which is left out.
static CacheKey mutant_key(const Textbook *book, const Mutant *mutant) {
    Arena arena = {0};
    const char *text = formatted(&arena, "%d %s\n%s", HUNT_VERSION, book->launch,
                                 mutant_text(&arena, book->ptx, mutant));
    CacheKey key = cache_key(text, (size_t)(strstr(text, "\t.file") - text));
    arena_free(&arena);
    return key;
}

// ---- Which mutants count ----

static CacheKey machine_code(const Textbook *book, const Mutant *mutant) {
    Arena arena = {0};
    Text names = {&arena};
    EACH (name, book->kernels) text_printf(&names, "%s%s", names.length ? "," : "", *name);
    const char *words[] = {"ptxas", "-arch=sm_90a", "--fmad=false", "-e", names.chars,
                           "-o",    PROCESS_OUTPUT, "/dev/stdin",   NULL};
    // With line information, the machine code would hold a copy of the text.
    char *text = (char *)mutant_text(&arena, book->ptx, mutant);
    for (char *at = text; (at = strstr(at, "\t.loc\t"));) at[0] = at[1] = '/';
    Process ptxas = run_process(&arena, words, text);
    if (!ptxas.succeeded) fail(KF_INTERNAL, "%s", (const char *)ptxas.messages.data);
    CacheKey key = cache_key(ptxas.output.data, ptxas.output.size);
    arena_free(&arena);
    return key;
}

static bool survives(const Testbed *bed, const Mutant *mutant) {
    ENSURE(bring_mutant(bed, 0, mutant));
    return !try_suites(bed, 0, mutant, false).suites;
}

static void go_on(const Measure *measure, Hunt *hunt, const Mutant *mutant, Entry *entry,
                  double seconds) {
    int64_t tried = entry->progress.tried;
    hunt_mutants(hunt, &(Quarry){mutant, &entry->progress}, 1, MIN(measure->seconds, seconds));
    if (entry->progress.tried != tried) save_entry(measure, entry);
}

static void note_vain(Measure *measure, const Mutant *mutant, const Progress *progress) {
    if (!measure->vain++ || progress->seconds < measure->shortest_vain)
        measure->shortest_vain = progress->seconds;
    measure->vain_seconds += progress->seconds;
    measure->vain_inputs += (double)progress->tried;
    printf("  (does not count) line %d, %s: %s, in `%s`\n", mutant->line,
           family_name(mutant->family), mutant->change, mutant->instruction);
    fflush(stdout);
}

// Returns whether it is a survivor for which the short hunts found nothing.
static bool is_open(Measure *measure, const Testbed *bed, Hunt *hunt, const Textbook *book,
                    const Mutant *mutant, CacheKey original) {
    Entry *entry = entry_of(measure, mutant_key(book, mutant));
    go_on(measure, hunt, mutant, entry, FIRST_SECONDS);
    if (!entry->progress.found && !entry->compared && measure->seconds > FIRST_SECONDS) {
        CacheKey code = machine_code(book, mutant);
        entry->compared = true;
        entry->equivalent = !memcmp(&code, &original, sizeof code);
        save_entry(measure, entry);
    }
    if (entry->equivalent) return false;
    go_on(measure, hunt, mutant, entry, KILLED_SECONDS);
    return !entry->progress.found && survives(bed, mutant);
}

static void settle(Measure *measure, const Testbed *bed, Hunt *hunt, const Textbook *book) {
    CacheKey original = machine_code(book, &(Mutant){0});
    VEC(Quarry) open = {0};
    EACH (mutant, book->mutants)
        if (is_open(measure, bed, hunt, book, mutant, original))
            PUSH(measure->arena, open,
                 (Quarry){mutant, &entry_of(measure, mutant_key(book, mutant))->progress});
    for (int round = 1; (round - 1) * SAVED_EVERY < measure->seconds; round++) {
        hunt_mutants(hunt, open.items, open.count, MIN(round * SAVED_EVERY, measure->seconds));
        EACH (quarry, open)
            save_entry(measure, entry_of(measure, mutant_key(book, quarry->mutant)));
    }
    EACH (quarry, open)
        if (!quarry->progress->found) note_vain(measure, quarry->mutant, quarry->progress);
}

// ---- What the checker makes of them ----

static void judge(Measure *measure, const Testbed *bed, Hunt *hunt, const Mutant *mutant,
                  const Entry *entry) {
    Tally *tally = &measure->tallies[mutant->family];
    ENSURE(bring_mutant(bed, 0, mutant));
    Kill kill = try_suites(bed, 0, mutant, false);
    (*tally)[KILLED] += kill.suites != 0;
    if (!is_given(measure, "--suites-only")) {
        bool plain[PLAIN_TOLERANCES];
        try_plain(bed, 0, plain);
        (*tally)[BY_VALUES] +=
            kill.suites && (kill.findings & 1 << FINDING_VALUE || try_values(bed, 0));
        for (int i = 0; i < PLAIN_TOLERANCES; i++) (*tally)[BY_PLAIN + i] += plain[i];
    }
    if (!kill.suites)
        printf("  line %d, %s: %s, in `%s`\n      %s\n", mutant->line, family_name(mutant->family),
               mutant->change, mutant->instruction, hunt_witness(hunt, mutant, &entry->progress));
    fflush(stdout);
}

static Testbed testbed_for(Arena *arena, const Textbook *book, Session *session) {
    OwnKernel *own = NEW(arena, OwnKernel);
    *own = (OwnKernel){session, book->graph, book->path};
    PUSH(arena, own->launches, book->launch);
    EACH (name, book->zeroed) PUSH(arena, own->zeroed, *name);
    Cases cases = derive_cases(arena, book->problem);
    Case first = cases.items[0];
    ENSURE(case_prepare(arena, &first));
    case_run(arena, &first, own_kernel_candidate(own));
    Testbed bed = open_testbed(arena, own_subject(arena, own), cases, (Rule){0});
    ENSURE(!strcmp(session->ptx, book->ptx));
    if (try_suites(&bed, 0, &(Mutant){.values_only = true}, false).suites)
        fail(KF_FAULT, "%s fails the check with no fault planted", book->name);
    for (int i = 0; i < PLAIN_TOLERANCES; i++)
        if (!bed.plain_passes[i])
            printf("  the plain check at %g fails the original\n", plain_tolerances[i]);
    return bed;
}

static void measure_book(Measure *measure, Textbook *book) {
    Arena arena = {0};
    Session session = {&arena, &sim_driver};
    bool checks = !is_given(measure, "--hunt-only");
    Hunt *hunt = hunt_open(&arena, book);
    printf("%s: %d mutants\n", book->name, book->mutants.count);
    Testbed bed = testbed_for(&arena, book, &session);
    if (measure->seconds > 0) settle(measure, &bed, hunt, book);
    EACH (mutant, book->mutants) {
        const Entry *entry = entry_of(measure, mutant_key(book, mutant));
        const Progress *progress = &entry->progress;
        Tally *tally = &measure->tallies[mutant->family];
        (*tally)[PLANTED]++;
        (*tally)[EQUIVALENT] += entry->equivalent;
        (*tally)[COUNTED] += progress->found;
        if (progress->found) {
            measure->slowest_find = MAX(measure->slowest_find, progress->seconds);
            if (checks) judge(measure, &bed, hunt, mutant, entry);
        }
    }
    hunt_close(hunt);
    session_close(&session);
    arena_free(&arena);
}

static void print_row(const char *name, const int *counts) {
    printf("| %s | %d | %d |", name, counts[PLANTED], counts[COUNTED]);
    for (int i = KILLED; i < COLUMNS; i++)
        printf(" %d (%.1f%%) |", counts[i], 100.0 * counts[i] / MAX(counts[COUNTED], 1));
    putchar('\n');
}

static void print_summary(const Measure *measure) {
    printf("\n| Family | Planted | Count | Suites | Values alone | Plain, 1e-2 | Plain, 1e-4 |\n"
           "|---|---|---|---|---|---|---|\n");
    Tally all = {0};
    for (int family = 0; family < FAMILY_COUNT; family++) {
        print_row(family_name(family), measure->tallies[family]);
        for (int i = 0; i < COLUMNS; i++) all[i] += measure->tallies[family][i];
    }
    print_row("all", all);
    int vain = measure->vain;
    if (!(measure->seconds > 0)) return; // Those that do not count were not judged.
    printf("\nOf the rest, %d have the original's machine code, and the suites kill %d. "
           "%d survivors were hunted in vain, for at least %.1f s, and on average %.1f s and "
           "%.0f inputs.\nThe slowest find took %.2f s.\n",
           all[EQUIVALENT], all[PLANTED] - all[COUNTED] - all[EQUIVALENT] - vain, vain,
           measure->shortest_vain, measure->vain_seconds / MAX(vain, 1),
           measure->vain_inputs / MAX(vain, 1), measure->slowest_find);
}

static void perform(void *context) {
    Measure *measure = context;
    if (measure->count < 4) fail(KF_BAD_INPUT, USAGE);
    open_record(measure, measure->words[2]);
    measure->seconds = strtod(measure->words[3], NULL);
    Textbooks books = read_textbooks(measure->arena, measure->words[1]);
    int flags = is_given(measure, "--hunt-only") + is_given(measure, "--suites-only"), named = 0;
    EACH (book, books) named += is_given(measure, book->name);
    if (measure->count != 4 + flags + named) fail(KF_BAD_INPUT, USAGE);
    EACH (book, books) {
        if (!named || is_given(measure, book->name)) measure_book(measure, book);
        kf_graph_free(book->graph);
    }
    print_summary(measure);
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Measure measure = {&arena, argc, argv};
    kf_status status = attempt(perform, &measure);
    if (status != KF_OK) fprintf(stderr, "%s\n", failure_message());
    if (measure.record) fclose(measure.record);
    arena_free(&arena);
    return status != KF_OK;
}
