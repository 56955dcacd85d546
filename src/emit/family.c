// Files, statements and control flow for the C family.
#include "emit/family.h"

#include <stdarg.h>
#include <string.h>

enum { COLUMNS = 100, LONGEST_EXPRESSION = 60 };

// Where to break a line that has `room` columns: after a comma if there is one, else at a space.
static size_t break_point(const char *line, size_t room) {
    if (strnlen(line, room + 1) <= room) return strlen(line);
    for (size_t at = room; at > room / 2; at--)
        if (line[at] == ' ' && line[at - 1] == ',') return at;
    for (size_t at = room; at > 0; at--)
        if (line[at] == ' ') return at;
    return strcspn(line, " ");
}

void print_line(Writer *w, const char *format, ...) {
    Text text = {w->arena};
    va_list args;
    va_start(args, format);
    text_append(&text, format, args);
    va_end(args);
    int margin = 4 * w->indent;
    for (const char *rest = text.chars; *rest; margin = 4 * w->indent + 4) {
        size_t length = break_point(rest, (size_t)MAX(COLUMNS - margin, COLUMNS / 2));
        text_printf(&w->code, "%*s%.*s\n", margin, "", (int)length, rest);
        rest += length + (rest[length] == ' ');
    }
}

const char *define_once(Writer *w, const char *name, const char *text) {
    void **slot = table_slot(&w->defined, w->arena, name, strlen(name));
    if (!*slot) text_printf(&w->definitions, "%s\n", text);
    *slot = w;
    return name;
}

// ---- Values ----

static void note_use(Writer *w, Val value, Val user, const Block *place) {
    if (!value) return;
    Fact *fact = fact_of(w, value);
    fact->uses++;
    fact->user = user;
    fact->place = place;
    fact->epoch_used = w->epoch;
}

static void count_uses(Writer *w, const Block *block, Val owner, int side) {
    EACH (next, block->insts) {
        Val inst = *next;
        fact_of(w, inst)->epoch = w->epoch;
        for (int i = 0; i < INST_ARGS; i++) {
            bool repeated = inst->kind == I_LOOP && i > 0;
            note_use(w, inst->args[i], inst, repeated ? NULL : block);
        }
        if (inst->kind == I_POSITION) w->positions |= 1 << inst->imm / 3;
        w->uses_subgroups |=
            inst->kind == I_EXCHANGE || (inst->kind == I_POSITION && inst->imm == POSITION_LANE);
        if (inst->kind == I_LOOP) {
            EACH (carry, inst->joins) note_use(w, (*carry)->args[0], inst, block);
            count_uses(w, inst->body, inst, 1);
        } else if (inst->kind == I_IF) {
            count_uses(w, inst->body, inst, 0);
            count_uses(w, inst->orelse, inst, 1);
        }
        w->epoch += inst->body || inst_info[inst->kind].flags & INST_EFFECT;
    }
    if (owner)
        EACH (join, owner->joins) note_use(w, (*join)->args[side], *join, block);
}

static const char *usual_name(Writer *w, Val value) {
    static const char *const positions[POSITION_COUNT] = {
        "thread_x",  "thread_y",  "thread_z", "block_x",  "block_y",  "block_z", "threads_x",
        "threads_y", "threads_z", "blocks_x", "blocks_y", "blocks_z", "lane"};
    if (value->kind == I_POSITION) return positions[value->imm];
    if (value->kind == I_LOAD) return w->arrays[value->array->id];
    if (value->kind == I_PARAM) return "scalar";
    if (value->kind != I_LOOP) return NULL;
    int loops = 0;
    for (const Block *block = value->body->parent; block; block = block->parent)
        loops += block->is_loop;
    return (const char *[]){"i", "j", "k", "m"}[loops % 4];
}

const char *name_value(Writer *w, Val value) {
    Fact *fact = fact_of(w, value);
    fact->term = atom(take_name(w, value->name, usual_name(w, value)));
    fact->folded = false;
    return fact->term.text;
}

void define(Writer *w, Val value, const char *text) {
    const char *type =
        fact_of(w, value)->per_lane ? scalar_type(w, value->type.dtype) : type_text(w, value->type);
    if (!strncmp(text, type, strlen(type)) && text[strlen(type)] == '{') text += strlen(type);
    print_line(w, "%s %s = %s;", type, name_value(w, value), text);
}

static bool can_fold(const Fact *fact, Val value, Term term) {
    Val user = fact->user;
    if (fact->uses != 1 || fact->place != value->home) return false;
    bool joins = user->kind == I_CARRY || user->kind == I_MERGE;
    if (value->name && !joins) return false;
    // A scalar is not computed again for each lane.
    Val vector = user->type.lanes ? user : user->args[2];
    bool addresses = user->array && value == user->args[0] && !term.reads;
    if (value->type.lanes == 1 && vector && vector->type.lanes > 1 && !addresses) return false;
    if (user->kind == I_EXTRACT) return false;
    // What a choice holds is evaluated under a branch, and nested choices of variables become
    // choices of their addresses, which keeps vectors out of registers.
    bool chosen = user->kind == I_OP && user->op == OP_SELECT;
    if (chosen && (term.level == CHOICE || (term.reads && value != user->args[0]))) return false;
    return !term.reads || fact->epoch == fact->epoch_used;
}

void settle(Writer *w, Val value, Term term) {
    Fact *fact = fact_of(w, value);
    if (fact->in_run && !fact->per_lane) {
        print_line(w, "%s = %s;", lane_term(w, value, "l").text, term.text);
    } else if (can_fold(fact, value, term)) {
        fact->term = term;
        fact->folded = true;
    } else {
        define(w, value, term.text);
    }
}

static Val longest_folded(Writer *w, Val inst) {
    Val longest = NULL;
    size_t most = 0;
    for (int i = 0; i < op_info[inst->op].arity; i++) {
        const Fact *fact = fact_of(w, inst->args[i]);
        if (!fact->folded || strlen(fact->term.text) <= most) continue;
        longest = inst->args[i];
        most = strlen(fact->term.text);
    }
    return longest;
}

void print_op(Writer *w, Val inst) {
    Term term = op_term(w, inst);
    for (Val part; strlen(term.text) > LONGEST_EXPRESSION && (part = longest_folded(w, inst));) {
        define(w, part, fact_of(w, part)->term.text);
        term = op_term(w, inst);
    }
    for (int i = 0; i < op_info[inst->op].arity; i++)
        term.reads |= fact_of(w, inst->args[i])->term.reads;
    settle(w, inst, term);
}

// ---- Control ----

static void print_block(Writer *w, const Block *block);

// The joins take operand `side` all at once, so one that reads an earlier one is set aside first.
static void print_joins(Writer *w, Val control, int side) {
    const char **values = NEW_ARRAY(w->arena, const char *, control->joins.count + 1);
    Table assigned = {0};
    for (int i = 0; i < control->joins.count; i++) {
        Val join = control->joins.items[i];
        values[i] = value_text(w, join->args[side]);
        if (has_any_word(&assigned, values[i])) {
            const char *next = take_name(w, NULL, "next");
            print_line(w, "%s %s = %s;", type_text(w, join->type), next, values[i]);
            values[i] = next;
        }
        collect_words(&assigned, w->arena, fact_of(w, join)->term.text);
    }
    for (int i = 0; i < control->joins.count; i++) {
        Val join = control->joins.items[i];
        if (join != join->args[side])
            print_line(w, "%s = %s;", fact_of(w, join)->term.text, values[i]);
    }
}

static void print_nested(Writer *w, Val control, const Block *block, int side) {
    int names = w->scope.count;
    w->indent++;
    print_block(w, block);
    print_joins(w, control, side);
    w->indent--;
    release_names(w, names);
}

static void print_loop(Writer *w, Val loop) {
    EACH (carry, loop->joins) define(w, *carry, value_text(w, (*carry)->args[0]));
    int names = w->scope.count;
    const char *index = name_value(w, loop);
    bool by_one = loop->args[2]->kind == I_CONST && loop->args[2]->imm == 1;
    if (loop->imm && w->dialect->unroll) print_line(w, "%s", w->dialect->unroll);
    print_line(w, "for (%s %s = %s; %s < %s; %s%s%s) {", type_text(w, loop->type), index,
               value_text(w, loop->args[0]), index, within(w, exact_term(w, loop->args[1]), SUM),
               index, by_one ? "++" : " += ", by_one ? "" : value_text(w, loop->args[2]));
    print_nested(w, loop, loop->body, 1);
    if (loop->args[3]) print_line(w, "    if (!%s) break;", value_text(w, loop->args[3]));
    print_line(w, "}");
    release_names(w, names);
}

static void print_branch(Writer *w, Val branch) {
    bool has_else = branch->orelse->insts.count;
    EACH (merge, branch->joins) {
        if (has_else)
            print_line(w, "%s %s;", type_text(w, (*merge)->type), name_value(w, *merge));
        else
            define(w, *merge, value_text(w, (*merge)->args[1]));
    }
    Term condition = loose_term(w, branch->args[0]);
    bool only_else = !branch->body->insts.count && !branch->joins.count;
    print_line(w, only_else ? "if (!%s) {" : "if (%s) {",
               within(w, condition, only_else ? UNARY : CHOICE));
    print_nested(w, branch, only_else ? branch->orelse : branch->body, 0);
    if (has_else && !only_else) {
        print_line(w, "} else {");
        print_nested(w, branch, branch->orelse, 1);
    }
    print_line(w, "}");
}

static void print_block(Writer *w, const Block *block) {
    EACH (next, block->insts) {
        Val inst = *next;
        if (inst->kind == I_CONST && inst->type.lanes == 1) continue;
        if (w->dialect->gpu.vector && print_lanes(w, inst)) continue;
        if (inst->body)
            (inst->kind == I_LOOP ? print_loop : print_branch)(w, inst);
        else if (inst->kind == I_OP && inst->type.lanes == 1)
            print_op(w, inst);
        else
            w->dialect->print_inst(w, inst);
    }
    end_run(w);
}

// ---- Files ----

static void print_kernel(Writer *w, NamedKernel named) {
    static const char *const usual[] = {
        [SPACE_SHARED] = "tile", [SPACE_CONSTANT] = "table", [SPACE_LOCAL] = "kept"};
    const Kernel *kernel = w->kernel = named.kernel;
    w->trap = named.trap;
    w->facts = NEW_ARRAY(w->arena, Fact, kernel->value_count + 1);
    w->arrays = NEW_ARRAY(w->arena, const char *, kernel->arrays.count + 1);
    w->positions = w->temporaries = 0;
    w->uses_subgroups = false;
    w->counts = (Table){0};
    count_uses(w, kernel->root, NULL, 0);
    EACH (param, kernel->params) {
        const Array *array = param->array;
        if (array)
            w->arrays[array->id] = take_name(w, array->name, array->writable ? "out" : "in");
        else
            name_value(w, param->scalar);
    }
    EACH (array, kernel->arrays)
        if ((*array)->space != SPACE_GLOBAL)
            w->arrays[(*array)->id] = take_name(w, (*array)->name, usual[(*array)->space]);

    text_printf(&w->code, "\n");
    if (named.comment) print_comment(w, named.comment);
    w->dialect->print_head(w, named.name);
    EACH (array, kernel->arrays)
        if ((*array)->space != SPACE_GLOBAL) w->dialect->print_array(w, *array);
    print_block(w, kernel->root);
    w->indent = 0;
    print_line(w, "}");
    release_names(w, 0);
}

static void print_helpers(const Helper *helper, Table *words, Text *text) {
    if (!helper->words) return;
    Text later = {text->arena};
    print_helpers(helper + 1, words, &later);
    if (has_any_word(words, helper->words)) {
        collect_words(words, text->arena, helper->text);
        text_printf(text, "\n%s", helper->text);
    }
    text_printf(text, "%s", text_string(&later));
}

void print_family(const Dialect *dialect, Text *text, int count, const NamedKernel *kernels) {
    Arena *arena = text->arena;
    Writer w = {dialect, arena, .definitions = {arena}, .code = {arena}};
    reserve_words(&w);
    for (int i = 0; i < count; i++) collect_words(&w.reserved, arena, kernels[i].name);
    for (int i = 0; i < count; i++) print_kernel(&w, kernels[i]);
    text_printf(text, "%s", dialect->preamble);
    if (dialect->helpers) {
        Table words = {0};
        collect_words(&words, arena, text_string(&w.definitions));
        collect_words(&words, arena, text_string(&w.code));
        print_helpers(dialect->helpers, &words, text);
    }
    text_printf(text, "%s%s%s", w.definitions.length ? "\n" : "", text_string(&w.definitions),
                text_string(&w.code));
}
