#include "check/inquiry.h"

#include <string.h>

static void note_warnings(Inquiry *inquiry, json_t *suite, unsigned *seen) {
    Trial *trial = &inquiry->current;
    for (Finding finding = 0; finding < FINDING_COUNT; finding++) {
        if (!(trial->verdict.warned >> finding & 1)) continue;
        json_object_set_new(suite, "result", json_string("warned"));
        if (*seen >> finding & 1) continue;
        *seen |= 1U << finding;
        json_array_append_new(json_object_get(inquiry->report, "warnings"),
                              finding_json(trial, inquiry->rule, finding, false));
    }
}

static void note_failure(Inquiry *inquiry, json_t *suite) {
    Trial *trial = &inquiry->current;
    json_object_update_new(
        suite,
        json_pack("{s:s, s:o}", "result", "failed", "failure",
                  finding_json(trial, inquiry->rule, first_finding(trial->verdict.failed), true)));
    if (inquiry->failed) return;
    inquiry->failed = true;
    inquiry->smallest = *trial;
    trial->arena = (Arena){0};
    shrink_failure(inquiry);
    trial = &inquiry->smallest;
    json_object_set_new(
        inquiry->report, "smallest",
        finding_json(trial, inquiry->rule, first_finding(trial->verdict.failed), false));
}

// Runs the cases from `first` to `end`, up to one that fails. Returns that one's findings.
static unsigned run_suite(Inquiry *inquiry, const Case *first, const Case *end, unsigned *warned) {
    json_t *suite =
        json_pack("{s:s, s:i, s:s}", "name", first->suite, "cases", 0, "result", "passed");
    json_array_append_new(json_object_get(inquiry->report, "suites"), suite);
    Trial *trial = &inquiry->current;
    unsigned failed = 0;
    int count = 0;
    for (const Case *next = first; next < end && !failed; next++) {
        arena_free(&trial->arena);
        trial->test = *next;
        if (!case_prepare(&trial->arena, &trial->test)) continue;
        trial->outcome = case_run(&trial->arena, &trial->test, inquiry->candidate);
        trial->verdict = case_judge(&trial->test, &trial->outcome, inquiry->rule);
        json_object_set_new(suite, "cases", json_integer(++count));
        note_warnings(inquiry, suite, warned);
        failed = trial->verdict.failed;
    }
    if (failed) note_failure(inquiry, suite);
    if (!count) json_object_set_new(suite, "result", json_string("skipped"));
    json_t *total = json_object_get(inquiry->report, "cases");
    json_integer_set(total, json_integer_value(total) + count);
    if (inquiry->finished) inquiry->finished(inquiry->context, suite);
    return failed;
}

static json_t *rule_json(Rule rule) {
    static const char *const names[] = {"bounds", "tolerance", "sol", "kernelbench"};
    bool bounds = rule.kind == RULE_BOUNDS;
    return json_pack("{s:s, s:o*, s:o*, s:b}", "name", names[rule.kind], "atol",
                     bounds ? NULL : json_real(rule.atol), "rtol",
                     bounds ? NULL : json_real(rule.rtol), "strict", rule.strict);
}

void inquiry_run(Inquiry *inquiry) {
    json_object_update_new(inquiry->report, json_pack("{s:o, s:b, s:i, s:[], s:[]}", "rule",
                                                      rule_json(inquiry->rule), "passed", false,
                                                      "cases", 0, "suites", "warnings"));
    unsigned warned = 0;
    const Case *first = inquiry->cases.items, *last = first + inquiry->cases.count;
    for (const Case *end = first; first < last; first = end) {
        while (end < last && !strcmp(end->suite, first->suite)) end++;
        // After a fault the other suites would mostly find it again, and a GPU may be unusable.
        if (run_suite(inquiry, first, end, &warned) >> FINDING_FAULT & 1) break;
    }
    if (!json_integer_value(json_object_get(inquiry->report, "cases")))
        fail(KF_BAD_INPUT,
             "the function itself refuses every input that was tried (%s): give its "
             "integer inputs, or state their ranges",
             failure_message());
    json_object_set_new(inquiry->report, "passed", json_boolean(!inquiry->failed));
}

void inquiry_free(Inquiry *inquiry) {
    arena_free(&inquiry->current.arena);
    arena_free(&inquiry->smallest.arena);
}
