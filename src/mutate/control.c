// Faults in comparisons, guards, loops and selections.
#include "mutate/site.h"

#include <string.h>

static const struct {
    const char *name, *sign;
    int looser; // the row that differs where the operands are equal; -1 if there is none
    const char *reverse;
} comparisons[] = {
    {"lt", "<", 1, "gt"},   {"le", "<=", 0, "ge"},    {"gt", ">", 3, "lt"},
    {"ge", ">=", 2, "le"},  {"ltu", "<", 5, "gtu"},   {"leu", "<=", 4, "geu"},
    {"gtu", ">", 7, "ltu"}, {"geu", ">=", 6, "leu"},  {"eq", "==", -1, "ne"},
    {"ne", "!=", -1, "eq"}, {"equ", "==", -1, "neu"}, {"neu", "!=", -1, "equ"},
};

static const Operator predicate_operators[] = {
    {"and", FAMILY_BOUNDARY, "`||` for `&&`", "or.pred $0, $1, $2"},
    {"or", FAMILY_BOUNDARY, "`&&` for `||`", "and.pred $0, $1, $2"},
    {"and or", FAMILY_BOUNDARY, "the second condition is left out", "mov.pred $0, $1"},
    {"and or", FAMILY_BOUNDARY, "the first condition is left out", "mov.pred $0, $2"},
};

static const Operator selection_operators[] = {
    {"selp", FAMILY_SEMANTIC, "the two cases are swapped", "$o $0, $2, $1, $3"},
    {"selp", FAMILY_SEMANTIC, "the second case is left out", "$o $0, $1, $1, $3"},
    {"selp", FAMILY_SEMANTIC, "the first case is left out", "$o $0, $2, $2, $3"},
};

static void change_bound(const Site *site, int which, const char *change, const char *operation,
                         int amount) {
    plant(site, FAMILY_BOUNDARY, change,
          formatted(site->arena, "%s$B $T, $%d, %d; %s", operation, which, amount,
                    with_operand(site, which, "$T")));
}

// The bound is the operand that is a size of the kernel's, or else the second.
static void mutate_bound(const Site *site) {
    int which =
        parameter_held(site->routine, operand_of(site, 1)) && is_name(operand_of(site, 2)) ? 1 : 2;
    change_bound(site, which, "the bound is one too high", "add.s", 1);
    change_bound(site, which, "the bound is one too low", "add.s", -1);
    if (!is_name(operand_of(site, which))) return;
    change_bound(site, which, "the tail after the last multiple of 4 is dropped", "and.b", -4);
    change_bound(site, which, "the tail after the last multiple of 32 is dropped", "and.b", -32);
    change_bound(site, which, "the bound is at most 1024", "min.s", 1024);
}

static void mutate_comparison(const Site *site) {
    bool is_real = type_is_float(site->at->type);
    if (!is_real) mutate_bound(site);
    for (int i = 0; i < COUNT_OF(comparisons); i++) {
        const char *name = comparisons[i].name, *sign = comparisons[i].sign;
        if (!has_modifier(site->at, name)) continue;
        int looser = comparisons[i].looser;
        // Between integers that is a bound off by one.
        if (is_real && looser >= 0)
            plant(site, FAMILY_BOUNDARY,
                  formatted(site->arena, "`%s` for `%s`", comparisons[looser].sign, sign),
                  with_opcode(site, opcode_with(site, name, comparisons[looser].name)));
        plant(site, FAMILY_SEMANTIC, formatted(site->arena, "`%s` is reversed", sign),
              with_opcode(site, opcode_with(site, name, comparisons[i].reverse)));
    }
}

static void mutate_guard(const Site *site) {
    const Statement *at = site->at;
    bool branches = statement_is(at, "bra"), loops = false;
    if (branches) {
        const char *label = operand_of(site, 0);
        const int *target = table_find(&site->routine->labels, label, strlen(label));
        loops = target && *target <= at - site->routine->statements.items;
    }
    plant(site, FAMILY_BOUNDARY,
          loops      ? "the loop runs only once"
          : branches ? "the branch is never taken"
                     : "the condition never holds",
          "");
    if (loops) return;
    Statement unguarded = *at;
    unguarded.guard = "";
    Site plain = *site;
    plain.at = &unguarded;
    Edit edit = rewrite_edit(&plain, "$=");
    plant_edits(site, FAMILY_BOUNDARY,
                branches ? "the branch is always taken" : "the condition is left out", &edit, 1);
}

void mutate_control(const Site *site) {
    if (statement_is(site->at, "setp")) mutate_comparison(site);
    if (!strcmp(site->at->type, "pred"))
        apply_operators(site, predicate_operators, COUNT_OF(predicate_operators));
    apply_operators(site, selection_operators, COUNT_OF(selection_operators));
    if (*site->at->guard) mutate_guard(site);
}
