#include "mutate/site.h"

#include "sim/lex.h"

#include <stdlib.h>
#include <string.h>

#define AS_FAMILY_NAME(id, name) name,
const char *family_name(Family family) {
    static const char *const names[] = {FOR_EACH_FAMILY(AS_FAMILY_NAME)};
    return names[family];
}

// ---- Operands ----

bool integer_constant(const char *operand, int64_t *value) {
    char *end;
    *value = (int64_t)strtoull(operand, &end, 0);
    return end != operand && (!*end || !strcmp(end, "U"));
}

bool is_name(const char *operand) { return *operand && !strchr("0123456789.-!~([{", *operand); }

static Names result_registers(const Site *site) {
    Names names = {0};
    for (Lexer lexer = ptx_lexer(operand_of(site, 0)); lexer.token.kind != TOKEN_END;) {
        Token token = ptx_advance(&lexer);
        if (token.kind == TOKEN_WORD && !ptx_is(token, "_"))
            PUSH(site->arena, names, arena_string(site->arena, token.text, (size_t)token.length));
    }
    return names;
}

bool loads_floats(const Site *site) {
    const Statement *load = site->at;
    if (!statement_is(load, "ld") || has_modifier(load, "param shared local const")) return false;
    if (strcmp(load->type, "b32") != 0) return !strcmp(load->type, "f32");
    Names results = result_registers(site);
    EACH (user, site->routine->statements)
        for (int i = 1; i < user->operands.count && !strcmp(user->type, "f32"); i++)
            if (results.count && !strcmp(user->operands.items[i], results.items[0])) return true;
    return false;
}

// ---- Rewrites ----

static const char *instruction(const Site *site, const char *opcode, int which, const char *other) {
    Text text = {site->arena};
    text_printf(&text, "%s", opcode);
    for (int i = 0; i < site->at->operands.count; i++)
        text_printf(&text, "%s%s", i ? ", " : " ", i == which ? other : operand_of(site, i));
    return text_string(&text);
}

// Operands are named by number, since their own text may hold a dollar sign.
static const char *pattern(const Site *site, const char *opcode, int which, const char *other) {
    Text text = {site->arena};
    text_printf(&text, "%s", opcode);
    for (int i = 0; i < site->at->operands.count; i++)
        text_printf(&text, "%s%s", i ? ", " : " ",
                    i == which ? other : formatted(site->arena, "$%d", i));
    return text_string(&text);
}

const char *with_operand(const Site *site, int which, const char *operand) {
    return pattern(site, "$o", which, operand);
}

const char *with_opcode(const Site *site, const char *opcode) {
    return pattern(site, opcode, -1, NULL);
}

const char *then_each_result(const Site *site, const char *rewrite) {
    Text text = {site->arena};
    text_printf(&text, "$=");
    Names results = result_registers(site);
    EACH (result, results) {
        text_printf(&text, "; ");
        for (const char *at = rewrite; *at; at++)
            *at == '#' ? text_printf(&text, "%s", *result) : text_printf(&text, "%c", *at);
    }
    return text_string(&text);
}

const char *opcode_with(const Site *site, const char *old, const char *modifier) {
    const char *opcode = site->at->opcode;
    const char *at = strstr(opcode, formatted(site->arena, ".%s", old));
    ENSURE(at);
    return formatted(site->arena, "%.*s%s%s%s", (int)(at - opcode), opcode, *modifier ? "." : "",
                     modifier, at + 1 + strlen(old));
}

static const char *placeholder(const Site *site, char letter) {
    const Statement *at = site->at;
    int bits = type_bits(at->type);
    switch (letter) {
    case '=': return instruction(site, at->opcode, -1, NULL);
    case 'o': return at->opcode;
    case 'm': return at->opcode + strlen(at->name);
    case 't': return at->type;
    case 'B': return formatted(site->arena, "%d", bits);
    case 'T': return bits == 64 ? "kf_d" : bits == 32 ? "kf_w" : "kf_h";
    default: return letter >= '0' && letter <= '9' ? operand_of(site, letter - '0') : NULL;
    }
}

Edit rewrite_edit(const Site *site, const char *rewrite) {
    static const struct {
        const char *name, *type;
    } spares[] = {{"kf_h", "b16"}, {"kf_w", "b32"}, {"kf_x", "b32"}, {"kf_d", "b64"}};
    Text body = {site->arena}, declared = {site->arena};
    if (*rewrite) text_printf(&body, "%s", site->at->guard);
    for (const char *at = rewrite; *at; at++) {
        const char *meaning = *at == '$' ? placeholder(site, at[1]) : NULL;
        if (meaning)
            text_printf(&body, "%s", meaning), at++;
        else if (*at == ';')
            text_printf(&body, "; %s", site->at->guard), at++;
        else
            text_printf(&body, "%c", *at);
    }
    if (*rewrite) text_printf(&body, ";");
    for (int i = 0; i < COUNT_OF(spares); i++)
        if (strstr(text_string(&body), spares[i].name))
            text_printf(&declared, ".reg .%s %s; ", spares[i].type, spares[i].name);
    return (Edit){site->at->start, site->at->end,
                  declared.length ? formatted(site->arena, "{ %s%s }", declared.chars, body.chars)
                                  : text_string(&body)};
}

// Returns whether these edits are new.
static bool note_edits(const Site *site, const Edit *edits, int count) {
    Text key = {site->arena};
    for (int i = 0; i < count; i++) text_printf(&key, "%zu %s", edits[i].start, edits[i].text);
    void **slot = table_slot(site->planted, site->arena, key.chars, key.length);
    bool is_new = !*slot;
    *slot = site->planted;
    return is_new;
}

void plant_edits(const Site *site, Family family, const char *change, const Edit *edits,
                 int count) {
    const Statement *at = site->at;
    Edit unchanged = rewrite_edit(site, "$=");
    note_edits(site, &unchanged, 1);
    if (!note_edits(site, edits, count)) return;
    Mutant mutant = {family,
                     change,
                     formatted(site->arena, "%s%s", at->guard, placeholder(site, '=')),
                     at->place.source.file,
                     at->place.source.line,
                     at->place.ptx_line};
    for (int i = 0; i < count; i++) PUSH(site->arena, mutant.edits, edits[i]);
    PUSH(site->arena, *site->mutants, mutant);
}

void plant(const Site *site, Family family, const char *change, const char *rewrite) {
    Edit edit = rewrite_edit(site, rewrite);
    plant_edits(site, family, change, &edit, 1);
}

void apply_operators(const Site *site, const Operator *operators, int count) {
    for (const Operator *each = operators; each < operators + count; each++)
        if (statement_is(site->at, each->names))
            plant(site, each->family, each->change, each->rewrite);
}

// ---- All of them ----

static void mark_values_only(Mutants *mutants, int from, bool values_only) {
    for (int i = from; i < mutants->count; i++) mutants->items[i].values_only = values_only;
}

Mutants find_mutants(Arena *arena, const char *ptx, Names kernels) {
    Routines routines = read_routines(arena, ptx, kernels);
    Mutants mutants = {0};
    Table planted = {0};
    EACH (routine, routines) {
        Site site = {arena, routine, NULL, &mutants, &planted};
        EACH (statement, routine->statements) {
            site.at = statement;
            int first = mutants.count;
            mutate_floats(&site);
            mutate_precision(&site);
            mark_values_only(&mutants, first, !statement_is(statement, "setp"));
            mutate_integers(&site);
            mutate_control(&site);
            mutate_memory(&site);
            mutate_synchronisation(&site);
        }
        site.at = routine->statements.items;
        int first = mutants.count;
        mutate_routine_precision(&site);
        mark_values_only(&mutants, first, true);
    }
    return mutants;
}

const char *mutant_text(Arena *arena, const char *ptx, const Mutant *mutant) {
    Text text = {arena};
    size_t done = 0;
    EACH (edit, mutant->edits) {
        text_printf(&text, "%.*s%s", (int)(edit->start - done), ptx + done, edit->text);
        for (done = edit->start; done < edit->end; done++)
            if (ptx[done] == '\n') text_printf(&text, "\n");
    }
    text_printf(&text, "%s", ptx + done);
    return text_string(&text);
}
