// Each round changes one pick in every kernel, and races the whole call against the best so far. So
// a kernel is timed behind its real neighbours, with the caches as they leave them.
#include "runtime/tune.h"

#include "data/median.h"
#include "runtime/records.h"
#include "runtime/rehearsal.h"

#include <math.h>
#include <omp.h>
#include <string.h>
#include <unistd.h>

enum { FEWEST_PAIRS = 7, MOST_PAIRS = 201 };

static const double seconds_per_race = 0.1, least_gain = 0.02;

typedef struct {
    Picks tried, trying; // `trying` is empty where a round leaves the kernel alone
    bool won;
    double seconds[2]; // in the latest race
} Search;

typedef struct {
    Campaign *campaign;
    const Program *program;
    const kf_tensor *args;
    void *stream;
    Rehearsal rehearsal;
    Arena scratch; // for one round
    Tuning given;
    Variant *usual, *best, *rival; // `best` is NULL while it would be `usual`
    int *owners;                   // by stage: its result, or -1
    Search *searches;              // by result
    double *seconds;               // by stage
    const char **expected;         // by argument
} Tuner;

static void discard(const Tuner *t, Variant **variant) {
    if (*variant) variant_free(&t->program->device, *variant);
    *variant = NULL;
}

static Variant *build(Tuner *t, bool trying) {
    Tuning tuning = {.surveys = true};
    for (int i = 0; i < t->given.records.count; i++)
        PUSH(&t->scratch, tuning.records, t->given.records.items[i]);
    for (int i = 0; i < t->campaign->results.count; i++) {
        Record record = t->campaign->results.items[i].record;
        if (trying && t->searches[i].trying.count) record.picks = t->searches[i].trying;
        PUSH(&t->scratch, tuning.records, record);
    }
    return variant_build(t->program, t->args, t->rehearsal.sizes, &tuning);
}

// ---- The kernels, and what to try for each ----

static void list_kernels(Tuner *t) {
    Campaign *campaign = t->campaign;
    Arena *arena = campaign->arena;
    const Plan *plan = t->usual->plan;
    t->owners = NEW_ARRAY(arena, int, plan->stages.count);
    t->seconds = NEW_ARRAY(arena, double, plan->stages.count);
    for (int stage = 0; stage < plan->stages.count; stage++) {
        const Dials *dials = &plan->stages.items[stage].dials;
        t->owners[stage] = -1;
        if (!dials->offers.count || dials->recorded) continue;
        const Record *own = &dials->record;
        int at = 0;
        while (at < campaign->results.count &&
               !records_agree(&campaign->results.items[at].record, own))
            at++;
        if (at == campaign->results.count)
            PUSH(arena, campaign->results,
                 (Tuned){{own->isa, formatted(arena, "%s", own->kernel),
                          formatted(arena, "%s", own->sizes), own->threads},
                         stage});
        campaign->results.items[t->owners[stage] = at].count++;
    }
    t->searches = NEW_ARRAY(arena, Search, campaign->results.count);
}

static bool was_tried(const Search *search, const Offer *offer) {
    EACH (pick, search->tried)
        if (pick->value == offer->value && !strcmp(pick->name, offer->name)) return true;
    return false;
}

// Returns false when nothing is left to try.
static bool propose(Tuner *t) {
    Arena *arena = t->campaign->arena;
    const Plan *plan = (t->best ? t->best : t->usual)->plan;
    bool any = false;
    for (int i = 0; i < t->campaign->results.count; i++) {
        const Tuned *result = &t->campaign->results.items[i];
        Search *search = &t->searches[i];
        const Offer *next = NULL;
        EACH (offer, plan->stages.items[result->first_stage].dials.offers)
            if (!was_tried(search, offer) && (!next || offer->rank < next->rank)) next = offer;
        search->trying = (Picks){0};
        if (!next) continue;
        EACH (pick, result->record.picks)
            if (strcmp(pick->name, next->name) != 0) PUSH(arena, search->trying, *pick);
        PUSH(arena, search->trying, (Pick){next->name, next->value});
        PUSH(arena, search->tried, (Pick){next->name, next->value});
        any = true;
    }
    return any;
}

// Equal kernels share their code. Returns whether any differs.
static bool drop_unchanged(Tuner *t, const Variant *incumbent) {
    bool any = false;
    for (int i = 0; i < t->campaign->results.count; i++) {
        int stage = t->campaign->results.items[i].first_stage;
        if (t->rival->kernels[stage].code == incumbent->kernels[stage].code)
            t->searches[i].trying.count = 0;
        any |= t->searches[i].trying.count > 0;
    }
    return any;
}

// ---- Results ----

// Another schedule may add in another order, and no more.
static bool is_close(kf_dtype dtype, const char *wanted, Extent got) {
    if (!memcmp(wanted, got.first, got.bytes)) return true;
    if (!is_float(dtype)) return false;
    double scale = 0, most = 0;
    for (size_t at = 0, size = (size_t)dtype_size(dtype); at < got.bytes; at += size) {
        double x = bits_to_double(dtype, bits_load(dtype, wanted + at));
        double y = bits_to_double(dtype, bits_load(dtype, got.first + at));
        if (!isfinite(x) || !isfinite(y)) {
            if (x != y && !(isnan(x) && isnan(y))) return false;
            continue;
        }
        scale = MAX(scale, fabs(x));
        most = MAX(most, fabs(x - y));
    }
    return most <= scale * ldexp(is_narrow(dtype) ? 2 : 1024, -dtype_info[dtype].mantissa);
}

// The first variant to come here sets what is expected.
static bool gives_the_same(Tuner *t, const Variant *variant) {
    const Graph *graph = t->program->graph;
    rehearsal_spoil(&t->rehearsal, &t->scratch);
    rehearse(&t->rehearsal, variant, t->seconds);
    for (int a = 0; a < graph->args.count; a++) {
        if (!t->rehearsal.blocks[a]) continue;
        Extent got = rehearsal_result(&t->rehearsal, &t->scratch, a);
        if (!t->expected[a])
            t->expected[a] = arena_copy(&t->rehearsal.arena, got.first, got.bytes);
        else if (!is_close(graph->args.items[a].dtype, t->expected[a], got))
            return false;
    }
    return true;
}

// ---- Races ----

// The second wins if it is faster on the whole, and in more pairs than chance would give it.
static void race(Tuner *t, const Variant *first, const Variant *second) {
    int count = t->campaign->results.count, pairs = 0;
    double(*times)[2][MOST_PAIRS] = arena_alloc(&t->scratch, (size_t)count, sizeof *times);
    double end = omp_get_wtime() + seconds_per_race;
    for (; pairs < MOST_PAIRS && (pairs < FEWEST_PAIRS || omp_get_wtime() < end); pairs++) {
        for (int turn = 0; turn < 2; turn++) {
            int side = turn ^ pairs % 2;
            rehearse(&t->rehearsal, side ? second : first, t->seconds);
            for (int stage = 0; stage < first->plan->stages.count; stage++)
                if (t->owners[stage] >= 0)
                    times[t->owners[stage]][side][pairs] += t->seconds[stage];
        }
    }
    for (int i = 0; i < count; i++) {
        Search *search = &t->searches[i];
        int wins = 0;
        for (int pair = 0; pair < pairs; pair++) wins += times[i][1][pair] < times[i][0][pair];
        for (int side = 0; side < 2; side++) search->seconds[side] = median(times[i][side], pairs);
        search->won = wins >= pairs / 2.0 + 0.9 * sqrt(pairs) &&
                      search->seconds[1] < (1 - least_gain) * search->seconds[0];
    }
}

// The old one goes last, so that kernels which stay the same are not loaded again.
static void rebuild(Tuner *t, Variant **variant) {
    Variant *fresh = build(t, false);
    discard(t, variant);
    *variant = fresh;
}

static void play_round(Tuner *t) {
    const Variant *incumbent = t->best ? t->best : t->usual;
    t->rival = build(t, true);
    if (!drop_unchanged(t, incumbent)) return;
    bool right = gives_the_same(t, t->rival), changed = false;
    if (right) race(t, incumbent, t->rival);
    for (int i = 0; i < t->campaign->results.count; i++) {
        Tuned *result = &t->campaign->results.items[i];
        const Search *search = &t->searches[i];
        if (!search->trying.count) continue;
        result->tried++;
        result->wrong += !right;
        if (right && search->won) result->record.picks = search->trying;
        changed |= right && search->won;
    }
    if (changed) rebuild(t, &t->best);
}

// A win among many tries may be luck, so each must beat the default once more.
static void confirm(Tuner *t) {
    bool right = t->best && gives_the_same(t, t->best);
    if (right) race(t, t->usual, t->best);
    for (int i = 0; i < t->campaign->results.count; i++) {
        Tuned *result = &t->campaign->results.items[i];
        const Search *search = &t->searches[i];
        if (!right || !search->won) result->record.picks.count = 0;
        if (search->seconds[0] > 0) result->before = search->seconds[0];
        result->after = result->record.picks.count ? search->seconds[1] : result->before;
    }
    rebuild(t, &t->best);
    EACH (result, t->campaign->results)
        result->schedule =
            formatted(t->campaign->arena, "%s",
                      t->best->plan->stages.items[result->first_stage].launch.description);
}

static void search_all(void *context) {
    Tuner *t = context;
    Campaign *campaign = t->campaign;
    double start = omp_get_wtime();
    rehearsal_open(&t->rehearsal, t->program, t->args, t->stream);
    t->given = records_load(&t->rehearsal.arena);
    if (campaign->afresh) t->given.records.count = 0;
    t->usual = build(t, false);
    list_kernels(t);
    if (!campaign->results.count) return;
    // Again, now without any picks that were recorded for other threads.
    rebuild(t, &t->usual);
    t->expected = NEW_ARRAY(&t->rehearsal.arena, const char *, t->program->graph->args.count);
    gives_the_same(t, t->usual);
    double allowed = campaign->budget * campaign->results.count, began = omp_get_wtime();
    rehearse(&t->rehearsal, t->usual, t->seconds);
    double longest = (omp_get_wtime() - began) * (2 * FEWEST_PAIRS + 2);
    for (int stage = 0; stage < t->usual->plan->stages.count; stage++)
        if (t->owners[stage] >= 0)
            campaign->results.items[t->owners[stage]].before += t->seconds[stage];
    // Time is left for this round and for the last race.
    for (int round = 1; (began = omp_get_wtime()) - start + 2 * longest < allowed && propose(t);
         round++) {
        if (campaign->progress)
            fprintf(campaign->progress, "tuning %d kernel%s: round %d, %.1f s of at most %.3g\r",
                    campaign->results.count, campaign->results.count == 1 ? "" : "s", round,
                    began - start, allowed);
        discard(t, &t->rival);
        play_round(t);
        arena_free(&t->scratch);
        longest = fmax(longest, omp_get_wtime() - began);
    }
    confirm(t);
    if (campaign->progress) fprintf(campaign->progress, "%72s\r", "");
}

Variant *tune(Campaign *campaign, const Program *program, const kf_tensor *args, void *stream) {
    if (!can_be_timed(&program->device))
        fail(KF_UNSUPPORTED, "tuning needs a device with real times, which '%s' is not",
             program->device.name);
    Tuner t = {campaign, program, args, stream};
    kf_status status = attempt(search_all, &t);
    Variant **kept = t.best ? &t.best : &t.usual, *variant = status == KF_OK ? *kept : NULL;
    if (variant) *kept = NULL;
    discard(&t, &t.usual);
    discard(&t, &t.best);
    discard(&t, &t.rival);
    rehearsal_close(&t.rehearsal);
    arena_free(&t.scratch);
    propagate(status);
    return variant;
}

// ---- Keeping the results ----

void campaign_save(const Campaign *campaign) {
    VEC(Record) records = {0};
    EACH (result, campaign->results)
        if (result->tried) PUSH(campaign->arena, records, result->record);
    if (records.count) records_save(campaign->arena, records.items, records.count);
}

typedef struct {
    Campaign campaign;
    const Program *program;
    const kf_tensor *args;
    void *stream;
    Variant *variant;
} Errand;

static void tune_and_save(void *context) {
    Errand *errand = context;
    errand->variant = tune(&errand->campaign, errand->program, errand->args, errand->stream);
    campaign_save(&errand->campaign);
}

Variant *tuned_variant(const Program *program, const kf_tensor *args, void *stream) {
    Arena arena = {0};
    Errand errand = {{&arena, USUAL_BUDGET, .progress = isatty(STDERR_FILENO) ? stderr : NULL},
                     program,
                     args,
                     stream};
    kf_status status = attempt(tune_and_save, &errand);
    arena_free(&arena);
    if (!errand.variant) propagate(status);
    return errand.variant;
}
