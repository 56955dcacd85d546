// Types, literals and operators for the C family.
#include "emit/family.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ---- Types ----

bool is_native(const Writer *w, kf_dtype dtype) {
    const Target *target = w->kernel->target;
    return w->dialect->types[dtype] && (dtype != KF_F16 || target->has_f16) &&
           (dtype != KF_BF16 || target->has_bf16);
}

const char *scalar_type(Writer *w, kf_dtype dtype) {
    if (dtype == KF_F64 && w->kernel->target->lacks_f64)
        fail(KF_UNSUPPORTED, "%s has no f64 on %s; use f32", w->dialect->name,
             w->kernel->target->isa);
    if (is_native(w, dtype)) return w->dialect->types[dtype];
    return define_once(w, dtype_name(dtype),
                       formatted(w->arena, "typedef %s %s;", w->dialect->types[unsigned_of(dtype)],
                                 dtype_name(dtype)));
}

const char *type_text(Writer *w, Type type) {
    return type.lanes > 1 ? w->dialect->vector_type(w, type) : scalar_type(w, type.dtype);
}

static bool is_real(const Writer *w, kf_dtype dtype) {
    return is_float(dtype) && (!is_narrow(dtype) || is_native(w, dtype));
}

// ---- Expressions ----

const char *spell(Writer *w, const char *spelling, Blanks blanks) {
    Text text = {w->arena};
    for (const char *mark; (mark = strchr(spelling, '$')); spelling = mark + 2) {
        bool single = blanks.dtype == KF_F32;
        const char *filling = mark[1] == 'T'   ? blanks.type
                              : mark[1] == 'S' ? blanks.space
                              : mark[1] == 'f' ? (single ? "f" : "")
                              : mark[1] == 'd' ? (single ? "f" : "d")
                                               : blanks.args[mark[1] - '0'];
        text_printf(&text, "%.*s%s", (int)(mark - spelling), spelling, filling);
    }
    text_printf(&text, "%s", spelling);
    return text.chars;
}

const char *within(Writer *w, Term term, Level level) {
    return term.level > level ? formatted(w->arena, "(%s)", term.text) : term.text;
}

Term cast_term(Writer *w, Term term, kf_dtype dtype) {
    return (Term){formatted(w->arena, "(%s)%s", scalar_type(w, dtype), within(w, term, UNARY)),
                  UNARY, .reads = term.reads};
}

Term bitcast_term(Writer *w, Term term, kf_dtype from, kf_dtype to) {
    if (from == to) return term;
    if (!is_real(w, from) && !is_real(w, to)) return cast_term(w, term, to);
    Blanks blanks = {{term.text, scalar_type(w, from)}, scalar_type(w, to)};
    return (Term){spell(w, w->dialect->bitcast, blanks), .reads = term.reads};
}

static Term converted(Writer *w, Term term, kf_dtype from, kf_dtype to) {
    const char *spelling = is_narrow(from) ? w->dialect->widen[from] : w->dialect->narrow[to];
    scalar_type(w, from); // Its header is needed even if no variable has that type.
    return spelling ? atom(spell(w, spelling, (Blanks){{term.text}})) : cast_term(w, term, to);
}

// ---- Literals ----

// The fewest digits that read back as the same value. No decimal point passes through printf's
// result or strtod, since both follow the host's locale.
static const char *decimal(Writer *w, kf_dtype dtype, double size) {
    char digits[32], printed[48];
    int count = 0, exponent = 0;
    for (int precision = 0; precision < 17; precision++) {
        snprintf(printed, sizeof printed, "%.*e", precision, size);
        const char *at = printed, *mark = strrchr(printed, 'e');
        for (count = 0; at < mark; at++)
            if (*at >= '0' && *at <= '9') digits[count++] = *at;
        exponent = (int)strtol(mark + 1, NULL, 10);
        snprintf(printed, sizeof printed, "%.*se%d", count, digits, exponent - precision);
        // A compiler may read an f32 by way of f64.
        double read = strtod(printed, NULL);
        if (dtype == KF_F64 ? read == size : (float)read == size && strtof(printed, NULL) == size)
            break;
    }
    digits[count] = '\0';
    if (exponent < -4 || exponent > MAX(6, count - 1))
        return formatted(w->arena, "%c%s%se%d", *digits, count > 1 ? "." : "", digits + 1,
                         exponent);
    if (exponent < 0) return formatted(w->arena, "0.%.*s%s", -exponent - 1, "000", digits);
    int whole = exponent + 1;
    return whole >= count ? formatted(w->arena, "%s%.*s.0", digits, whole - count, "000000")
                          : formatted(w->arena, "%.*s.%s", whole, digits, digits + whole);
}

// Of at least 32 bits.
static Term whole_literal(Writer *w, kf_dtype dtype, Bits bits) {
    bool negative = is_signed(dtype) && bits_to_int(dtype, bits) < 0;
    Bits size = negative ? -(Bits)bits_to_int(dtype, bits) : bits;
    const char *suffix =
        formatted(w->arena, "%s%s", is_signed(dtype) || dtype_size(dtype) < 4 ? "" : "u",
                  dtype_size(dtype) == 8 ? w->dialect->long_suffix : "");
    if (negative && dtype_size(dtype) >= 4 && bits == bits_lowest(dtype))
        return atom(formatted(w->arena, "(-0x%" PRIx64 "%s - 1)", size - 1, suffix));
    bool is_pattern = size >= 0x7fff && (uint8_t)(size + 1) <= 1;
    return (Term){formatted(w->arena, is_pattern ? "%s0x%" PRIx64 "%s" : "%s%" PRIu64 "%s",
                            negative ? "-" : "", size, suffix),
                  negative ? UNARY : ATOM};
}

Term literal(Writer *w, kf_dtype dtype, Bits bits) {
    if (dtype == KF_BOOL) return atom(bits ? "true" : "false");
    if (!is_real(w, dtype)) {
        Term term = whole_literal(w, dtype, bits);
        return dtype_size(dtype) < 4 ? cast_term(w, term, dtype) : term;
    }
    double value = bits_to_double(dtype, bits);
    if (isnan(value))
        return bitcast_term(w, literal(w, unsigned_of(dtype), bits), unsigned_of(dtype), dtype);
    if (is_narrow(dtype))
        return converted(w, literal(w, KF_F32, bits_from_double(KF_F32, value)), KF_F32, dtype);
    const char *type = scalar_type(w, dtype), *sign = signbit(value) ? "-" : "";
    if (!isinf(value))
        return (Term){formatted(w->arena, "%s%s%s", sign, decimal(w, dtype, fabs(value)),
                                dtype == KF_F32 ? "f" : ""),
                      *sign ? UNARY : ATOM};
    const char *cast = dtype == KF_F32 ? "" : formatted(w->arena, "(%s)", type);
    return (Term){formatted(w->arena, "%s%s%s", sign, cast, w->dialect->infinity), UNARY};
}

kf_dtype table_dtype(const Array *array) {
    bool plain = !is_narrow(array->dtype);
    for (int64_t i = 0; i < array->length; i++)
        plain &= isfinite(bits_to_double(array->dtype, array->values[i])) != 0;
    return plain ? array->dtype : unsigned_of(array->dtype);
}

const char *table_values(Writer *w, const Array *array) {
    kf_dtype dtype = table_dtype(array);
    Text list = {w->arena};
    for (size_t i = 0, line = 0; i < (size_t)array->length; i++) {
        Term term = (is_float(dtype) ? literal : whole_literal)(w, dtype, array->values[i]);
        bool full = !i || list.length - line + strlen(term.text) > 96;
        if (full) line = list.length;
        text_printf(&list, "%s%s,", full ? "\n    " : " ", term.text);
    }
    return formatted(w->arena, "{%s\n}", text_string(&list));
}

// ---- Values ----

Term loose_term(Writer *w, Val value) {
    if (value->type.lanes > 1) return lane_term(w, value, "l");
    return value->kind == I_CONST ? literal(w, value->type.dtype, value->imm)
                                  : fact_of(w, value)->term;
}

Term exact_term(Writer *w, Val value) {
    Term term = loose_term(w, value);
    return term.is_word ? cast_term(w, term, value->type.dtype) : term;
}

const char *value_text(Writer *w, Val value) {
    if (value->type.lanes == 1) return loose_term(w, value).text;
    const Fact *fact = fact_of(w, value);
    if (!fact->per_lane && !fact->lanes) return fact->term.text;
    const char *list =
        value->kind == I_CONST && !value->imm ? w->dialect->gpu.zeros : lane_list(w, value);
    return spell(w, w->dialect->gpu.vector, (Blanks){{list}, type_text(w, value->type)});
}

// ---- Operators ----

static const struct {
    const char *text;
    Level level;
} operators[OP_COUNT] = {
    [OP_ADD] = {"+", SUM},       [OP_SUB] = {"-", SUM},        [OP_MUL] = {"*", PRODUCT},
    [OP_DIV] = {"/", PRODUCT},   [OP_REM] = {"%", PRODUCT},    [OP_AND] = {"&", BITWISE},
    [OP_OR] = {"|", BITWISE},    [OP_XOR] = {"^", BITWISE},    [OP_SHL] = {"<<", BITWISE},
    [OP_SHR] = {">>", BITWISE},  [OP_EQ] = {"==", COMPARISON}, [OP_NE] = {"!=", COMPARISON},
    [OP_LT] = {"<", COMPARISON}, [OP_LE] = {"<=", COMPARISON}, [OP_NEG] = {"-", UNARY},
};

const char *operator_of(Op op) { return operators[op].text; }

// Parentheses go wherever a reader might doubt.
static Term binary(Writer *w, Term a, const char *text, Level level, Term b) {
    Level left = level == BITWISE ? UNARY : level == COMPARISON ? SUM : level;
    Level right = level == BITWISE ? UNARY : level == COMPARISON ? SUM : level - 1;
    if (level == EITHER) right = COMPARISON, left = a.level == BOTH ? COMPARISON : EITHER;
    return (Term){formatted(w->arena, "%s %s %s", within(w, a, left), text, within(w, b, right)),
                  level};
}

static Term applied(Writer *w, Op op, Term a, Term b) {
    if (op == OP_NEG) return (Term){formatted(w->arena, "-%s", within(w, a, ATOM)), UNARY};
    return binary(w, a, operators[op].text, operators[op].level, b);
}

bool op_wraps(Val inst) {
    Op op = inst->op;
    return is_integer(inst->type.dtype) &&
           (op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_NEG || op == OP_SHL);
}

// Integers wrap, which C promises only of unsigned ones at least as wide as int. One such operand
// is enough, so most often a literal's suffix does it.
static Term wrapping_term(Writer *w, Val inst) {
    kf_dtype dtype = inst->type.dtype, word = dtype_size(dtype) == 8 ? KF_U64 : KF_U32;
    Op op = inst->op;
    Val right = inst->args[op_info[op].arity - 1];
    Term a = loose_term(w, inst->args[0]), b = (op == OP_SHL ? exact_term : loose_term)(w, right);
    if (right->kind == I_CONST && op != OP_SHL) {
        bool negative = is_signed(dtype) && bits_to_int(dtype, right->imm) < 0;
        if (!negative || op == OP_ADD) {
            Bits size = negative
                            ? bits_from_int(word, (int64_t)-(Bits)bits_to_int(dtype, right->imm))
                            : right->imm;
            b = literal(w, word, size);
            b.is_word = true;
            if (negative) op = OP_SUB;
        }
    }
    if (dtype != word && !a.is_word && !b.is_word)
        a = inst->args[0]->kind == I_CONST ? literal(w, word, inst->args[0]->imm)
                                           : cast_term(w, a, word);
    Term term = applied(w, op, a, b);
    term.is_word = dtype != word;
    return term;
}

static Term logical_term(Writer *w, Val inst) {
    Val right = inst->args[1];
    Term a = loose_term(w, inst->args[0]), b = loose_term(w, right);
    if (inst->op == OP_AND) return binary(w, a, "&&", BOTH, b);
    if (inst->op == OP_OR) return binary(w, a, "||", EITHER, b);
    if (inst->op == OP_XOR && right->kind == I_CONST && right->imm)
        return (Term){formatted(w->arena, "!%s", within(w, a, UNARY)), UNARY};
    if (a.level == UNARY) a.level = CHOICE; // `!a == b` looks like a mistake
    return applied(w, inst->op == OP_EQ ? OP_EQ : OP_NE, a, b);
}

static Term conversion_term(Writer *w, Val inst) {
    Val value = inst->args[0];
    kf_dtype from = value->type.dtype, to = inst->type.dtype;
    if (is_integer(from) && !is_real(w, to) && dtype_size(to) <= dtype_size(from))
        return cast_term(w, loose_term(w, value), to);
    return (inst->op == OP_CAST ? converted : bitcast_term)(w, exact_term(w, value), from, to);
}

Term op_term(Writer *w, Val inst) {
    Op op = inst->op;
    int arity = op_info[op].arity;
    kf_dtype dtype = inst->args[arity - 1]->type.dtype;
    if (op == OP_CAST || op == OP_BITCAST) return conversion_term(w, inst);
    if (op_wraps(inst)) return wrapping_term(w, inst);
    if (dtype == KF_BOOL && op != OP_SELECT) return logical_term(w, inst);

    bool bitwise = op == OP_AND || op == OP_OR || op == OP_XOR;
    Term args[3] = {0}, term;
    for (int i = 0; i < arity; i++) args[i] = (bitwise ? loose_term : exact_term)(w, inst->args[i]);
    const char *spelling = is_float(dtype) ? w->dialect->real_ops[op] : NULL;
    if (spelling)
        return atom(spell(w, spelling,
                          (Blanks){{args[0].text, args[1].text, args[2].text}, .dtype = dtype}));
    if (op == OP_SELECT)
        term = (Term){formatted(w->arena, "%s ? %s : %s", within(w, args[0], EITHER),
                                within(w, args[1], SUM), within(w, args[2], SUM)),
                      CHOICE};
    else if (operators[op].text)
        term = applied(w, op, args[0], args[1]);
    else
        fail(KF_INTERNAL, "internal error: '%s' of %s reached the %s printer", op_info[op].name,
             dtype_name(dtype), w->dialect->name);
    // C makes an int of anything smaller, so that too needs a cast before its type matters.
    bool promoted = dtype_size(dtype) < 4 && !is_real(w, dtype) && inst->type.dtype != KF_BOOL;
    term.is_word = args[0].is_word || args[1].is_word;
    return promoted && !term.is_word ? cast_term(w, term, dtype) : term;
}
