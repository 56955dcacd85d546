// A GPU's vectors are small arrays in registers. A run of lane-wise instructions shares one
// unrolled loop, in which whatever stays inside the run is a scalar.
#include "emit/family.h"

Term lane_term(Writer *w, Val vector, const char *lane) {
    const Fact *fact = fact_of(w, vector);
    if (vector->kind == I_CONST) return literal(w, vector->type.dtype, vector->imm);
    if (vector->kind == I_SPLAT) return exact_term(w, vector->args[0]);
    if (vector->kind == I_LANES) {
        Term term = vector->imm
                        ? (Term){formatted(w->arena, "%s + %d", lane, (int)vector->imm), SUM}
                        : atom(lane);
        return vector->type.dtype == KF_I32 ? term : cast_term(w, term, vector->type.dtype);
    }
    if (fact->per_lane) return fact->term;
    return atom(spell(w, w->dialect->gpu.lane, (Blanks){{fact->term.text, lane}}));
}

static Term lane_at(Writer *w, Val vector, int lane) {
    const Fact *fact = fact_of(w, vector);
    if (vector->type.lanes == 1) return exact_term(w, vector);
    return fact->lanes ? fact->lanes[lane] : lane_term(w, vector, formatted(w->arena, "%d", lane));
}

const char *lane_list(Writer *w, Val vector) {
    Text list = {w->arena};
    for (int i = 0; i < vector->type.lanes; i++)
        text_printf(&list, "%s%s", i ? ", " : "", lane_at(w, vector, i).text);
    return list.chars;
}

static void open_lane_loop(Writer *w, int first, int lanes) {
    print_line(w, "%s", w->dialect->unroll);
    print_line(w, "for (int l = %d; l < %d; l++) {", first, lanes);
    w->indent++;
}

static void close_lane_loop(Writer *w, int names) {
    w->indent--;
    print_line(w, "}");
    release_names(w, names);
}

// ---- Runs ----

static int lanes_of(Val inst) { return (inst->type.lanes ? inst : inst->args[2])->type.lanes; }

// An access to these need not be aligned.
static bool is_private(Val inst) {
    return inst->array && (inst->array->space == SPACE_LOCAL || inst->array->values);
}

static bool is_lanewise(Val inst) {
    bool kind = inst->kind == I_OP || inst->kind == I_EXCHANGE ||
                (inst->kind == I_INSERT && inst->args[1]->kind != I_CONST) ||
                ((inst->kind == I_LOAD || inst->kind == I_STORE) && is_private(inst));
    return kind && lanes_of(inst) > 1;
}

// Whether the instruction can join the run, or else be printed before it.
static bool suits_run(Writer *w, Val inst) {
    if (!is_lanewise(inst)) {
        for (int i = 0; i < INST_ARGS; i++)
            if (inst->args[i] && fact_of(w, inst->args[i])->in_run) return false;
        return inst->kind == I_LOAD ? inst->array->space != SPACE_LOCAL
                                    : inst_info[inst->kind].flags & INST_PURE;
    }
    if (lanes_of(inst) != lanes_of(w->run.items[0])) return false;
    if (inst->array)
        EACH (member, w->run)
            if ((*member)->array == inst->array && (*member)->args[0] != inst->args[0] &&
                (inst->kind == I_STORE || (*member)->kind == I_STORE))
                return false;
    return true;
}

static void print_member(Writer *w, Val inst) {
    if (inst->kind == I_OP) {
        print_op(w, inst);
    } else if (inst->kind == I_EXCHANGE) {
        Fact *fact = fact_of(w, inst);
        fact->place = NULL; // Every thread must come here, so it is never folded.
        settle(w, inst, exchange_term(w, inst));
    } else if (inst->kind == I_INSERT) {
        const char *old = take_name(w, NULL, "old");
        print_line(w, "%s %s = %s;", scalar_type(w, inst->type.dtype), old,
                   loose_term(w, inst->args[0]).text);
        settle(w, inst,
               (Term){formatted(w->arena, "l == %s ? %s : %s", value_text(w, inst->args[1]),
                                value_text(w, inst->args[2]), old),
                      CHOICE});
    } else {
        print_element_access(w, inst, "l");
    }
}

void end_run(Writer *w) {
    if (!w->run.count) return;
    EACH (member, w->run)
        for (int i = 0; i < INST_ARGS; i++)
            if ((*member)->args[i]) fact_of(w, (*member)->args[i])->uses_in_run++;
    EACH (member, w->run) {
        Fact *fact = fact_of(w, *member);
        fact->per_lane = fact->uses_in_run == fact->uses;
        if (!fact->per_lane)
            print_line(w, "%s %s;", type_text(w, (*member)->type), name_value(w, *member));
    }
    int names = w->scope.count;
    open_lane_loop(w, 0, lanes_of(w->run.items[0]));
    EACH (member, w->run) print_member(w, *member);
    close_lane_loop(w, names);
    EACH (member, w->run) fact_of(w, *member)->in_run = false;
    w->run.count = 0;
}

// ---- Single lanes ----

// An index that is known only at run time would put the vector in memory, so each lane is asked.
static void print_extract(Writer *w, Val inst) {
    Val vector = inst->args[0], lane = inst->args[1];
    if (lane->kind == I_CONST || (lane->kind == I_LOOP && lane->imm)) {
        Term term = lane->kind == I_CONST
                        ? lane_at(w, vector, (int)(lane->imm % (Bits)vector->type.lanes))
                        : lane_term(w, vector, value_text(w, lane));
        if (inst->name)
            define(w, inst, term.text);
        else
            fact_of(w, inst)->term = term;
        return;
    }
    define(w, inst, lane_at(w, vector, 0).text);
    int names = w->scope.count;
    const char *found = value_text(w, inst), *each = take_name(w, NULL, "each");
    open_lane_loop(w, 1, vector->type.lanes);
    print_line(w, "%s %s = %s;", type_text(w, inst->type), each, loose_term(w, vector).text);
    print_line(w, "%s = l == %s ? %s : %s;", found, value_text(w, lane), each, found);
    close_lane_loop(w, names);
}

static bool takes_a_list(Val user) {
    return user->kind == I_SHUFFLE ||
           ((user->kind == I_INSERT || user->kind == I_EXTRACT) && user->args[1]->kind == I_CONST);
}

// A shuffle, or an insert at a constant lane. A chain of them is one list.
static void print_list(Writer *w, Val inst) {
    Val a = inst->args[0];
    Term *lanes = NEW_ARRAY(w->arena, Term, inst->type.lanes);
    for (int i = 0; i < inst->type.lanes; i++) {
        int pick = inst->picks ? inst->picks[i] : i;
        lanes[i] = !inst->picks && inst->args[1]->imm == (Bits)i
                       ? exact_term(w, inst->args[2])
                       : lane_at(w, inst->args[pick / a->type.lanes], pick % a->type.lanes);
    }
    Fact *fact = fact_of(w, inst);
    fact->lanes = lanes;
    if (inst->type.lanes == 1) {
        define(w, inst, lanes[0].text);
    } else if (fact->uses != 1 || inst->name || !takes_a_list(fact->user)) {
        define(w, inst, value_text(w, inst));
        fact->lanes = NULL;
    }
}

static void print_any(Writer *w, Val inst) {
    Text list = {w->arena};
    for (int i = 0; i < inst->args[0]->type.lanes; i++)
        text_printf(&list, "%s%s", i ? " || " : "", lane_at(w, inst->args[0], i).text);
    define(w, inst, list.chars);
}

bool print_lanes(Writer *w, Val inst) {
    if (w->run.count && !suits_run(w, inst)) end_run(w);
    if (is_lanewise(inst)) {
        fact_of(w, inst)->in_run = true;
        fact_of(w, inst)->uses_in_run = 0;
        PUSH(w->arena, w->run, inst);
        return true;
    }
    switch (inst->kind) {
    case I_CONST:
    case I_SPLAT:
    case I_LANES: fact_of(w, inst)->per_lane = true; return true;
    case I_EXTRACT: print_extract(w, inst); return true;
    case I_INSERT:
    case I_SHUFFLE: print_list(w, inst); return true;
    case I_ANY: print_any(w, inst); return true;
    default: return false;
    }
}
