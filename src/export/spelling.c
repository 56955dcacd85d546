// Names, sizes and values as C.
#include "export/library.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// ---- Names ----

const char *c_identifier(Arena *arena, const char *name) {
    enum { LONGEST = 96 };
    Text text = {arena};
    bool gap = false;
    for (; *name && text.length < LONGEST; name++) {
        bool digit = *name >= '0' && *name <= '9';
        bool kept = digit || (*name >= 'a' && *name <= 'z') || (*name >= 'A' && *name <= 'Z');
        if (kept) text_printf(&text, "%s%c", gap ? "_" : digit && !text.length ? "v" : "", *name);
        gap = !kept && text.length;
    }
    return text.length ? text.chars : "unnamed";
}

// Longer names in capitals are left to macros.
static const char *new_field(Arena *arena, Table *taken, const char *wanted) {
    char *name = (char *)formatted(arena, "%s", c_identifier(arena, wanted));
    for (char *at = name; name[1] && *at; at++)
        if (*at >= 'A' && *at <= 'Z') *at = (char)(*at - 'A' + 'a');
    size_t length = strlen(name);
    bool reserved = is_c_keyword(name) || (length > 2 && !strcmp(name + length - 2, "_t"));
    const char *field = reserved ? formatted(arena, "%s_", name) : name;
    for (int i = 2; table_find(taken, field, strlen(field)); i++)
        field = formatted(arena, "%s_%d", name, i);
    return *table_slot(taken, arena, field, strlen(field)) = (void *)field;
}

void name_fields(Arena *arena, Routine *f) {
    const Graph *graph = f->graph;
    Table taken = {0};
    f->fields = NEW_ARRAY(arena, const char *, graph->args.count);
    f->size_fields = NEW_ARRAY(arena, const char *, graph->symbols.count + 1);
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        f->fields[a] = new_field(arena, &taken, arg->name);
        if (arg->symbol) f->size_fields[arg->symbol->slot] = f->fields[a];
    }
    EACH (symbol, graph->symbols)
        if (!f->size_fields[(*symbol)->slot])
            f->size_fields[(*symbol)->slot] = new_field(arena, &taken, (*symbol)->name);
}

const char *c_string(Arena *arena, const char *text) {
    Text literal = {arena};
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool trigraph = *at == '?' && at[1] == '?';
        if (*at == '\n')
            text_printf(&literal, at[1] ? "\\n\"\n    \"" : "\\n");
        else if (*at == '"' || *at == '\\')
            text_printf(&literal, "\\%c", *at);
        else
            text_printf(&literal, *at < ' ' || *at > '~' || trigraph ? "\\%03o" : "%c", *at);
    }
    return formatted(arena, "\"%s\"", text_string(&literal));
}

// ---- Sizes ----

static const char *atom_text(Arena *arena, const Routine *f, const Atom *atom) {
    if (atom->kind == ATOM_SYMBOL) {
        const char *cast = "";
        for (int a = 0; a < f->graph->param_count; a++) {
            const Arg *arg = &f->graph->args.items[a];
            if (arg->symbol == atom && arg->dtype != KF_I64 && origin_of(f, a) != FROM_SHAPES)
                cast = "(int64_t)";
        }
        return formatted(arena, "%sa->%s", cast, f->size_fields[atom->slot]);
    }
    ENSURE(atom->kind != ATOM_AXIS);
    const char *inner = c_size(arena, f, atom->a);
    if (atom->b) return formatted(arena, "kf_div(%s, %s)", inner, c_size(arena, f, atom->b));
    return formatted(arena, atom->a->lo < 0 ? "kf_max(%s, 0)" : "(%s)", inner);
}

// The terms of one sign, without it; or for a sign of 0 all of them.
static const char *terms_text(Arena *arena, const Routine *f, const Expr *expr, int sign,
                              const char *cast) {
    Text text = {arena};
    for (int i = 0; i < expr->count; i++) {
        Term term = expr->terms[i];
        bool negative = term.coef < 0;
        if (sign && negative != (sign < 0)) continue;
        uint64_t magnitude = negative ? -(uint64_t)term.coef : (uint64_t)term.coef;
        const char *joint = negative && !sign ? " - " : " + ";
        text_printf(&text, "%s%s", text.length ? joint : negative && !sign ? "-" : "", cast);
        bool with_number = magnitude != 1 || !term.product->count;
        if (with_number) text_printf(&text, "%" PRIu64, MIN(magnitude, (uint64_t)INT64_MAX));
        for (int j = 0; j < term.product->count; j++)
            text_printf(&text, "%s%s", j || with_number ? " * " : "",
                        atom_text(arena, f, term.product->atoms[j]));
    }
    return text.length ? text.chars : "0";
}

const char *c_size(Arena *arena, const Routine *f, const Expr *expr) {
    return terms_text(arena, f, expr, 0, "");
}

const char *c_rough_size(Arena *arena, const Routine *f, const Expr *expr) {
    return terms_text(arena, f, expr, 0, "(double)");
}

const char *c_not_negative(Arena *arena, const Routine *f, const Expr *margin) {
    const char *more = terms_text(arena, f, margin, 1, ""),
               *less = terms_text(arena, f, margin, -1, "");
    return margin->count && margin->terms[0].coef < 0 ? formatted(arena, "%s <= %s", less, more)
                                                      : formatted(arena, "%s >= %s", more, less);
}

// ---- Types and values ----

const char *c_type(kf_dtype dtype) {
    static const char *const types[DTYPE_COUNT] = {
        [KF_BOOL] = "bool",    [KF_I8] = "int8_t",  [KF_I16] = "int16_t",  [KF_I32] = "int32_t",
        [KF_I64] = "int64_t",  [KF_U8] = "uint8_t", [KF_U16] = "uint16_t", [KF_U32] = "uint32_t",
        [KF_U64] = "uint64_t", [KF_F32] = "float",  [KF_F64] = "double"};
    return types[is_narrow(dtype) ? integer_dtype(dtype_size(dtype), false) : dtype];
}

// jansson prints a number whatever the host's locale.
const char *c_literal(Arena *arena, kf_dtype dtype, Bits bits) {
    if (!is_float(dtype) || is_narrow(dtype)) {
        if (!is_signed(dtype)) return formatted(arena, "%" PRIu64 "u", bits);
        int64_t value = bits_to_int(dtype, bits);
        return value == INT64_MIN ? "INT64_MIN" : formatted(arena, "%" PRId64, value);
    }
    double real = bits_to_double(dtype, bits);
    if (!isfinite(real)) return isnan(real) ? "NAN" : real < 0 ? "-INFINITY" : "INFINITY";
    char digits[40] = "";
    json_t *number = json_real(real);
    size_t length = json_dumpb(number, digits, sizeof digits - 1,
                               JSON_ENCODE_ANY | JSON_REAL_PRECISION(dtype == KF_F32 ? 9 : 17));
    json_decref(number);
    if (!length) fail(KF_NO_RESOURCES, "out of memory");
    return formatted(arena, "%s%s", digits, dtype == KF_F32 ? "f" : "");
}

const char *field_type(const Library *library, const Arg *arg) {
    if (arg->role == KF_SCALAR) return formatted(library->arena, "%s ", c_type(arg->dtype));
    if (has_buffers(library)) return formatted(library->arena, "%s_buffer ", library->name);
    return formatted(library->arena, "%s%s *", is_result(arg) ? "" : "const ", c_type(arg->dtype));
}

const char *field_cast(const Library *library, const Arg *arg) {
    return has_buffers(library) ? "" : formatted(library->arena, "(%s)", field_type(library, arg));
}

// What is not plain, and so might end a comment or reach past it, becomes a full stop.
const char *type_in_words(Arena *arena, const Arg *arg) {
    char *words = (char *)formatted(arena, "%s%s", dtype_name(arg->dtype),
                                    arg->role == KF_SCALAR ? "" : dims_string(arena, &arg->shape));
    for (char *at = words; *at; at++)
        if (*at < ' ' || *at > '~' || *at == '\\' || *at == '?') *at = '.';
    return words;
}
