// Faults in integer formulas. Their family is that of what the result is used for.
#include "mutate/site.h"

#include <inttypes.h>
#include <string.h>

static const Operator operators[] = {
    {"add", 0, "`-` for `+`", "sub$m $0, $1, $2"},
    {"sub", 0, "`+` for `-`", "add$m $0, $1, $2"},
    {"div", 0, "`%` for `/`", "rem$m $0, $1, $2"},
    {"rem", 0, "`/` for `%`", "div$m $0, $1, $2"},
    {"min", 0, "max for min", "max$m $0, $1, $2"},
    {"max", 0, "min for max", "min$m $0, $1, $2"},
    {"xor", 0, "`|` for `^`", "or$m $0, $1, $2"},
    {"add sub min max and or xor rem", 0, "the second operand is left out", "mov.b$B $0, $1"},
    {"mad", 0, "the offset is left out", "mul$m $0, $1, $2"},
};

// Those whose operands all have the result's width, and are no pointers.
static const Operator narrow_operators[] = {
    {"add", 0, "the first operand is left out", "mov.b$B $0, $2"},
    {"mul", 0, "`+` for `*`", "add.$t $0, $1, $2"},
    {"mad", 0, "the product is left out", "mov.b$B $0, $3"},
    {"mad", 0, "a factor and the offset are swapped", "$o $0, $3, $2, $1"},
    {"mad", 0, "a factor and the offset are swapped", "$o $0, $1, $3, $2"},
};

static Family family_of(const Statement *at) {
    return at->use == USE_ADDRESS ? FAMILY_INDEXING
           : at->use == USE_BOUND ? FAMILY_BOUNDARY
                                  : FAMILY_ARITHMETIC;
}

static void apply(const Site *site, const Operator *table, int count) {
    for (int i = 0; i < count; i++)
        if (statement_is(site->at, table[i].names))
            plant(site, family_of(site->at), table[i].change, table[i].rewrite);
}

static void replace_constant(const Site *site, int which, int64_t old, uint64_t bits) {
    int64_t value = (int64_t)bits;
    if (statement_is(site->at, "shl shr") && value < 0) return;
    plant(site, family_of(site->at), formatted(site->arena, "%" PRId64 " for %" PRId64, value, old),
          with_operand(site, which, formatted(site->arena, "%" PRId64, value)));
}

// A count of bytes that is off by one would only be misaligned, so it is off by an element.
static void mutate_constant(const Site *site, int which, int64_t value) {
    const Statement *at = site->at;
    bool in_bytes = at->use == USE_ADDRESS && value && value % 4 == 0 &&
                    (type_bits(at->type) == 64 || has_modifier(at, "wide"));
    uint64_t step = in_bytes && !statement_is(at, "shl shr") ? 4 : 1;
    replace_constant(site, which, value, (uint64_t)value + step);
    replace_constant(site, which, value, (uint64_t)value - step);
}

static void mutate_position(const Site *site) {
    static const struct {
        const char *name, *other;
    } confusions[] = {
        {"%tid", "%ctaid"}, {"%ctaid", "%tid"}, {"%ntid", "%nctaid"}, {"%nctaid", "%ntid"}};
    const char *operand = operand_of(site, 1), *axis = strchr(operand, '.');
    for (int i = 0; axis && i < COUNT_OF(confusions); i++) {
        if (strcmp(operand, formatted(site->arena, "%s%s", confusions[i].name, axis)) != 0)
            continue;
        const char *others[] = {
            formatted(site->arena, "%s%s", confusions[i].other, axis),
            formatted(site->arena, "%s.%c", confusions[i].name, axis[1] == 'x' ? 'y' : 'x')};
        for (int k = 0; k < COUNT_OF(others); k++)
            plant(site, FAMILY_INDEXING, formatted(site->arena, "%s for %s", others[k], operand),
                  with_operand(site, 1, others[k]));
    }
}

static bool are_alike(const Parameter *a, const Parameter *b) {
    return a != b && a->bits == b->bits && a->is_float == b->is_float &&
           a->is_pointer == b->is_pointer;
}

// One parameter for another: everywhere if the site loads it, or in one operand.
static void confuse_parameters(const Site *site, int which) {
    const Routine *routine = site->routine;
    const Parameter *first = routine->parameters.items;
    const Parameter *right = which ? parameter_held(routine, operand_of(site, which))
                                   : parameter_loaded(routine, site->at);
    if (!right || (which && (right->is_pointer || right->is_float))) return;
    const char *spare = right->bits == 64 ? "kf_d" : right->bits == 32 ? "kf_w" : "kf_h";
    EACH (wrong, routine->parameters) {
        if (!are_alike(right, wrong)) continue;
        const char *address = formatted(site->arena, "[%s]", wrong->name);
        plant(site,
              right->is_pointer || right->is_float ? FAMILY_SEMANTIC
              : statement_is(site->at, "setp")     ? FAMILY_BOUNDARY
                                                   : FAMILY_INDEXING,
              formatted(site->arena, "argument %td for argument %td", wrong - first + 1,
                        right - first + 1),
              which ? formatted(site->arena, "ld.param.b%d %s, %s; %s", right->bits, spare, address,
                                with_operand(site, which, spare))
                    : with_operand(site, 1, address));
    }
}

void mutate_integers(const Site *site) {
    const Statement *at = site->at;
    if (at->use == USE_NONE && !statement_is(at, "setp")) return;
    for (int i = 0; i < at->operands.count; i++) confuse_parameters(site, i);
    if (type_is_float(at->type) || !type_bits(at->type) || has_modifier(at, "cc")) return;
    if (statement_is(at, "mov cvt")) mutate_position(site);
    if (statement_is(at, "cvt ld") && has_modifier(at, "s8"))
        plant(site, FAMILY_SEMANTIC, "unsigned for signed",
              with_opcode(site, opcode_with(site, "s8", "u8")));
    apply(site, operators, COUNT_OF(operators));
    if (!has_modifier(at, "wide hi") && type_bits(at->type) < 64)
        apply(site, narrow_operators, COUNT_OF(narrow_operators));
    if (!statement_is(at, "mov selp add sub mul mad div rem min max and or xor shl shr bfe"))
        return;
    for (int i = 1; i < at->operands.count; i++) {
        kf_dtype dtype;
        double real;
        int64_t value;
        if (integer_constant(operand_of(site, i), &value) &&
            !float_constant(site, i, &dtype, &real))
            mutate_constant(site, i, value);
    }
}
