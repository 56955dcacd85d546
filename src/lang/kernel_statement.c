// Control flow in kernels.
#include "lang/kernel.h"

#include <string.h>

// A loop's counter stays below this, so that adding a step cannot overflow.
#define MAX_COUNT (((int64_t)1 << 62) - 1)

// ---- Branches ----

static Flow copy_flow(Writer *w) {
    Flow copy = w->flow;
    take_steps(w, copy.locals.count / 16);
    copy.locals.items =
        arena_copy(w->arena, copy.locals.items, (size_t)copy.locals.count * sizeof(Local));
    copy.locals.capacity = copy.locals.count;
    return copy;
}

static void check_depth(const Writer *w) {
    if (w->kernel->current->depth > MAX_OPEN_BLOCKS)
        fail(KF_UNSUPPORTED, "branches, loops and the jumps in them may nest at most %d deep",
             MAX_OPEN_BLOCKS);
}

Fork fork_if(Writer *w, Val condition) {
    Fork fork = {k_if(condition), copy_flow(w), .truths = w->ranges.truths.count};
    check_depth(w);
    range_assume(&w->ranges, condition, true);
    return fork;
}

void fork_else(Writer *w, Fork *fork) {
    k_else(fork->branch);
    fork->taken = w->flow;
    w->flow = fork->before;
    w->ranges.truths.count = fork->truths;
    range_assume(&w->ranges, fork->branch->args[0], false);
}

// A variable that both sides make, with one type, lives on.
void fork_end(Writer *w, Fork *fork) {
    Val branch = fork->branch;
    Flow *flow = &w->flow, *taken = &fork->taken;
    k_end(branch);
    w->ranges.truths.count = fork->truths;
    flow->jump = k_merge(branch, taken->jump, flow->jump);
    flow->fault = k_merge(branch, taken->fault, flow->fault);
    int kept = 0, old = fork->before.locals.count;
    for (int i = 0; i < flow->locals.count; i++) {
        Local local = flow->locals.items[i];
        Val other = i < old ? taken->locals.items[i].item.val : NULL;
        for (int j = old; i >= old && !local.fixed && j < taken->locals.count; j++)
            if (!strcmp(taken->locals.items[j].name, local.name) && !taken->locals.items[j].fixed)
                other = taken->locals.items[j].item.val;
        if (other && !memcmp(&other->type, &local.item.val->type, sizeof(Type)))
            local.item.val = k_merge(branch, other, local.item.val);
        else if (i >= old)
            continue;
        flow->locals.items[kept++] = local;
    }
    flow->locals.count = kept;
}

static void run_branch(Writer *w, Val condition, Statements body, Statements orelse) {
    if (condition->kind == I_CONST) {
        run_statements(w, condition->imm ? body : orelse);
        return;
    }
    Fork fork = fork_if(w, condition);
    run_statements(w, body);
    fork_else(w, &fork);
    run_statements(w, orelse);
    fork_end(w, &fork);
}

static Val jump_is(Writer *w, Op op, Jump jump) {
    return range_op(&w->ranges, op, w->flow.jump, k_whole(w->flow.jump, jump), NULL);
}

static void set_jump(Writer *w, Jump jump) { w->flow.jump = k_whole(w->flow.jump, jump); }

// ---- Loops ----

// What a loop's body may do.
typedef struct {
    bool *assigns; // by variable
    bool leaves, returns;
} Effects;

static void note_target(Writer *w, const Syntax *target, Effects *effects) {
    if (target->kind == SYNTAX_LIST)
        EACH (part, target->parts) note_target(w, *part, effects);
    const Local *local = assigned_local(w, target);
    if (local && !local->fixed) effects->assigns[local - w->flow.locals.items] = true;
}

static void note_effects(Writer *w, Statements body, Effects *effects, bool nested) {
    take_steps(w, body.count);
    EACH (statement, body) {
        StatementKind kind = statement->kind;
        if (kind == STATEMENT_PLAIN && statement->target)
            note_target(w, statement->target, effects);
        effects->returns |= kind == STATEMENT_RETURN;
        effects->leaves |= kind == STATEMENT_RETURN || (kind == STATEMENT_BREAK && !nested);
        note_effects(w, statement->body, effects, nested || kind != STATEMENT_IF);
        note_effects(w, statement->orelse, effects, nested);
    }
}

static void run_round(Writer *w, const Statement *statement, Val counter) {
    int locals = w->flow.locals.count;
    if (counter) {
        w->source->at = statement->target->place;
        add_local(w, statement->target->text, item_of(counter), "a loop's counter");
        run_statements(w, statement->body);
    } else {
        Statement stop = {statement->place, STATEMENT_BREAK};
        run_branch(w, evaluate_condition(w, statement->value), statement->body,
                   (Statements){&stop, 1});
    }
    w->flow.locals.count = locals;
}

// `loop` is open, and `counter` is NULL for a `while`.
static void run_loop(Writer *w, const Statement *statement, Val loop, Val counter) {
    Flow *flow = &w->flow;
    int count = flow->locals.count, meetings = w->meetings.count;
    Effects effects = {NEW_ARRAY(w->arena, bool, count), .leaves = !counter};
    Val *carries = NEW_ARRAY(w->arena, Val, count), before = flow->fault, none = flow->jump;
    check_depth(w);
    note_effects(w, statement->body, &effects, false);
    for (int i = 0; i < count; i++) {
        Local *local = &flow->locals.items[i];
        if (effects.assigns[i])
            carries[i] = local->item.val = k_named(k_carry(loop, local->item.val), local->name);
    }
    flow->fault = none;
    run_round(w, statement, counter);
    for (int i = 0; i < count; i++)
        if (carries[i]) k_yield(carries[i], flow->locals.items[i].item.val);
    Val faults = flow->fault == none ? NULL : k_carry(loop, before),
        returned = effects.returns ? k_carry(loop, none) : NULL,
        proceeds = jump_is(w, OP_LT, JUMP_BREAK);
    if (faults) k_yield(faults, k_greater(faults, flow->fault));
    if (returned) k_yield(returned, k_select(jump_is(w, OP_EQ, JUMP_RETURN), flow->jump, none));
    // A load that faults gives 0, on which a search might never end.
    if (!counter && w->meetings.count == meetings)
        proceeds = k_and(proceeds, k_eq(flow->fault, none));
    if (effects.leaves) k_proceed(loop, proceeds);
    k_end(loop);
    for (int i = 0; i < count; i++)
        if (carries[i]) flow->locals.items[i].item.val = k_result(carries[i]);
    flow->fault = faults ? k_result(faults) : before;
    flow->jump = returned ? k_result(returned) : none;
}

static Val capped(Writer *w, Val value) {
    return range_of(&w->ranges, value).hi > MAX_COUNT ? k_lesser(value, k_whole(value, MAX_COUNT))
                                                      : value;
}

static void run_counted(Writer *w, const Statement *statement, Val begin, Val end, Val step) {
    bool down = step->kind == I_CONST && (int64_t)step->imm < 0;
    Val one = k_whole(step, 1), limit = end;
    if (down) {
        begin = k_op1(OP_NEG, begin);
        limit = end = k_op1(OP_NEG, end);
        step = k_op1(OP_NEG, step);
    }
    if (range_of(&w->ranges, step).lo < 1) { // No rounds at all, rather than endless ones.
        limit = k_select(k_lt(step, one), begin, end);
        step = k_greater(step, one);
    }
    int truths = w->ranges.truths.count;
    Val loop =
        k_named(k_loop_by(begin, capped(w, limit), capped(w, step)), statement->target->text);
    range_assume(&w->ranges, k_lt(loop, end), true);
    run_loop(w, statement, loop, down ? k_op1(OP_NEG, loop) : loop);
    w->ranges.truths.count = truths;
}

static void run_unrolled(Writer *w, const Statement *statement, Wide begin, Wide end, Wide step) {
    for (Wide i = begin; step > 0 ? i < end : i > end; i += step) {
        Val running = jump_is(w, OP_LT, JUMP_BREAK);
        if (k_is(running, false)) break;
        take_steps(w, 1);
        Fork fork = running->kind == I_CONST ? (Fork){0} : fork_if(w, running);
        set_jump(w, JUMP_NONE);
        run_round(w, statement, k_int(w->kernel, (int64_t)i));
        if (!fork.branch) continue;
        fork_else(w, &fork);
        fork_end(w, &fork);
    }
    Effects effects = {NEW_ARRAY(w->arena, bool, w->flow.locals.count)};
    note_effects(w, statement->body, &effects, false);
    Val jump = w->flow.jump, none = k_whole(jump, JUMP_NONE);
    w->flow.jump = effects.returns ? k_select(jump_is(w, OP_EQ, JUMP_RETURN), jump, none) : none;
}

static void run_for(Writer *w, const Statement *statement) {
    const Syntax *call = statement->value;
    int count = call->parts.count;
    w->source->at = call->place;
    bool unrolls = call->kind == SYNTAX_CALL && !strcmp(call->text, "unroll");
    if ((!unrolls && (call->kind != SYNTAX_CALL || strcmp(call->text, "range") != 0)) ||
        count < 1 || count > 3)
        fail(KF_BAD_INPUT, "a loop runs over range(end), range(start, end, step) or unroll(...)");
    Val bounds[] = {k_int(w->kernel, 0), NULL, k_int(w->kernel, 1)};
    for (int i = 0; i < count; i++) {
        const Syntax *part = call->parts.items[i];
        bounds[count == 1 ? 1 : i] =
            unrolls ? k_int(w->kernel, evaluate_constant(w, part, "an unrolled range"))
                    : evaluate_integer(w, part, "a range's bound");
        if (part->keyword) fail(KF_BAD_INPUT, "'%s' takes no keyword arguments", call->text);
    }
    if (k_is(bounds[2], 0)) fail(KF_BAD_INPUT, "a step must not be 0");
    if (unrolls)
        run_unrolled(w, statement, (int64_t)bounds[0]->imm, (int64_t)bounds[1]->imm,
                     (int64_t)bounds[2]->imm);
    else
        run_counted(w, statement, bounds[0], bounds[1], bounds[2]);
}

// ---- Statements ----

static void run_statement(Writer *w, const Statement *statement) {
    switch (statement->kind) {
    case STATEMENT_PLAIN: run_plain(w, statement); break;
    case STATEMENT_SHARED:
    case STATEMENT_LOCAL:
    case STATEMENT_CONST:
        (statement->shape ? declare_array : declare_constant)(w, statement);
        break;
    case STATEMENT_IF:
        run_branch(w, evaluate_condition(w, statement->value), statement->body, statement->orelse);
        break;
    case STATEMENT_FOR: run_for(w, statement); break;
    case STATEMENT_WHILE:
        run_loop(w, statement, k_loop(k_int(w->kernel, 0), k_int(w->kernel, MAX_COUNT), 1), NULL);
        break;
    default: set_jump(w, (Jump)(JUMP_CONTINUE + (statement->kind - STATEMENT_CONTINUE)));
    }
}

static bool is_guard(const Statement *statement) {
    Statements body = statement->body;
    return statement->kind == STATEMENT_IF && !statement->orelse.count && body.count &&
           body.items[body.count - 1].kind >= STATEMENT_CONTINUE;
}

// What follows a jump that may have been taken runs only where it was not.
void run_statements(Writer *w, Statements statements) {
    for (int i = 0; i < statements.count && !k_is(jump_is(w, OP_NE, JUMP_NONE), true); i++) {
        const Statement *statement = &statements.items[i];
        Statements rest = {statements.items + i + 1, statements.count - i - 1};
        w->source->at = statement->place;
        take_steps(w, 1);
        Val condition = is_guard(statement) ? evaluate_condition(w, statement->value) : NULL;
        if (condition && k_is(condition, false)) continue;
        if (condition) {
            run_branch(w, condition, statement->body, rest);
            return;
        }
        run_statement(w, statement);
        if (w->flow.jump->kind == I_CONST || !rest.count) continue;
        Fork fork = fork_if(w, jump_is(w, OP_EQ, JUMP_NONE));
        set_jump(w, JUMP_NONE);
        run_statements(w, rest);
        fork_else(w, &fork);
        fork_end(w, &fork);
        return;
    }
}
