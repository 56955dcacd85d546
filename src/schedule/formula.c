#include "schedule/formula.h"

#include "kernel/math_parts.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

enum { LONGEST_TEXT = 1 << 16, RANGE_DEPTH = 3 };

static void note_operand(RValue *operand, void *found) {
    (void)operand;
    *(bool *)found = true;
}

static bool is_leaf(const Region *region, const RValue *value) {
    bool has_operands = false;
    region_operands(region, value, note_operand, &has_operands);
    return value->kind <= R_TEST && !value->axes && !has_operands;
}

// The builder sees through a float that only passes through f64.
static bool only_passes(const RValue *value) {
    const RValue *wide = value->args[0];
    return value->op == OP_CAST && is_float(value->dtype) && wide->kind == R_OP &&
           wide->op == OP_CAST && is_float(wide->args[0]->dtype);
}

bool *find_formulas(const Region *region) {
    bool *known = NEW_ARRAY(region->pool->arena, bool, region->values.count + 1);
    bool *formulas = NEW_ARRAY(region->pool->arena, bool, region->values.count + 1);
    EACH (next, region->values) {
        const RValue *value = *next;
        bool computed = value->kind == R_OP || value->kind == R_CHOOSE, wide = false;
        known[value->id] = computed || is_leaf(region, value);
        for (int i = 0; computed && i < 3 && value->args[i]; i++) {
            known[value->id] &= known[value->args[i]->id];
            wide |= value->args[i]->dtype == KF_F64;
        }
        formulas[value->id] =
            known[value->id] && wide && value->dtype != KF_F64 && !only_passes(value);
    }
    return formulas;
}

static bool is_range(const RValue *value, int depth) {
    if (value->kind == R_CONST) return true;
    if (value->kind != R_OP || !depth) return false;
    if (value->op == OP_CAST) return value->args[0]->kind == R_INDEX;
    bool range = value->op == OP_ADD || value->op == OP_MUL || value->op == OP_FMA;
    for (int i = 0; i < op_info[value->op].arity; i++) range &= is_range(value->args[i], depth - 1);
    return range;
}

static Pair pair_of(Body *body, const RValue *value) {
    if (value->kind == R_CONST) {
        double real = bits_to_double(KF_F64, value->bits);
        Val high = k_const(body->kernel, KF_F32, bits_from_double(KF_F32, real));
        return (Pair){high, k_real(high, real - (float)real)};
    }
    if (value->op == OP_CAST) {
        Val whole = body_value(body, value->args[0]), high = k_convert(whole, KF_F32);
        return (Pair){high, k_convert(k_sub(whole, k_convert(high, KF_I64)), KF_F32)};
    }
    Pair a = pair_of(body, value->args[0]), b = pair_of(body, value->args[1]);
    if (value->op == OP_ADD) return pair_sum(a, b);
    a = pair_product(a, b);
    return value->op == OP_MUL ? a : pair_sum(a, pair_of(body, value->args[2]));
}

Val range_in_pairs(Body *body, const RValue *value) {
    if (value->kind != R_OP || value->op != OP_CAST || !is_float(value->dtype) ||
        value->args[0]->dtype != KF_F64 || !is_range(value->args[0], RANGE_DEPTH))
        return NULL;
    Pair pair = pair_of(body, value->args[0]);
    return k_cast(k_add(pair.high, pair.low), value->dtype);
}

static Op op_of(const RValue *value) { return value->kind == R_CHOOSE ? OP_SELECT : value->op; }

typedef struct {
    const Graph *graph;
    const kf_tensor *args;
    const int64_t *sizes;
    Bits *bits; // by value id
    bool *done;
} Formula;

static Bits evaluate(const Formula *f, const RValue *value) {
    switch (value->kind) {
    case R_CONST: return value->bits;
    case R_SCALAR:
        return scalar_bits(&f->graph->args.items[value->source], &f->args[value->source]);
    case R_INDEX: return (Bits)expr_evaluate(value->index, f->sizes);
    case R_TEST: return expr_evaluate(value->index, f->sizes) >= 0;
    default: break;
    }
    if (!f->done[value->id]) {
        Bits args[3] = {0};
        int arity = op_info[op_of(value)].arity;
        for (int i = 0; i < arity; i++) args[i] = evaluate(f, value->args[i]);
        f->bits[value->id] =
            op_evaluate(op_of(value), value->dtype, value->args[arity - 1]->dtype, args);
        f->done[value->id] = true;
    }
    return f->bits[value->id];
}

Bits formula_bits(const RValue *formula, const Graph *graph, const kf_tensor *args,
                  const int64_t *sizes) {
    Bits bits[formula->id + 1];
    bool done[formula->id + 1];
    memset(done, 0, sizeof done);
    return evaluate(&(Formula){graph, args, sizes, bits, done}, formula);
}

// jansson prints a number whatever the host's locale.
static void print_constant(Text *text, const RValue *value) {
    double real = bits_to_double(value->dtype, value->bits);
    char digits[40] = "";
    if (!is_float(value->dtype)) {
        text_printf(text, "%lld", (long long)bits_to_int(value->dtype, value->bits));
    } else if (isfinite(real)) {
        json_t *number = json_real(real);
        size_t length = json_dumpb(number, digits, sizeof digits - 1, JSON_ENCODE_ANY);
        json_decref(number);
        if (!length) fail(KF_NO_RESOURCES, "out of memory");
        text_printf(text, "%s", digits);
    } else {
        text_printf(text, isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
    }
}

static void print_formula(Text *text, const RValue *value, const Graph *graph) {
    if (text->length > LONGEST_TEXT)
        fail(KF_UNSUPPORTED, "the arithmetic on scalar arguments is too long to write out");
    if (value->kind == R_CONST) {
        print_constant(text, value);
    } else if (value->kind == R_SCALAR) {
        text_printf(text, "%s", graph->args.items[value->source].name);
    } else if (value->index) {
        text_printf(text, "%s%s", expr_string(text->arena, value->index),
                    value->kind == R_TEST ? " >= 0" : "");
    } else {
        Op op = op_of(value);
        text_printf(text, "%s", op == OP_CAST ? dtype_name(value->dtype) : op_info[op].name);
        for (int i = 0; i < op_info[op].arity; i++) {
            text_printf(text, i ? ", " : "(");
            print_formula(text, value->args[i], graph);
        }
        text_printf(text, ")");
    }
}

const char *formula_text(Arena *arena, const RValue *formula, const Graph *graph) {
    Text text = {arena};
    print_formula(&text, formula, graph);
    return text.chars;
}
