// Branches and calls. A call's registers and local memory lie on top of its caller's. Lanes in
// different calls may use the same slots, since every write to a slot is masked.
#include "sim/parser.h"

#include <stdlib.h>

// For one block.
enum { MAX_DEPTH = 1024, MAX_REGISTER_BYTES = 256 << 20, MAX_LOCAL_BYTES = 128 << 20 };

static void make_room(Warp *warp, const Path *path, const Inst *inst) {
    const Function *function = path->pc->function;
    size_t slots = (size_t)path->frame + function->slots;
    size_t local = (size_t)LANES * (path->stack + function->frame_bytes + MAX_ACCESS);
    size_t warps = (size_t)warp->block->warp_count;
    if (path->depth > MAX_DEPTH || slots * sizeof(Slot) * warps > MAX_REGISTER_BYTES ||
        local * warps > MAX_LOCAL_BYTES)
        sim_raise(warp, inst, first_lane(path->mask), SIM_FAULT_OUT_OF_BOUNDS,
                  "the stack overflows in `%s`, %d calls deep", function->name, path->depth);
    if (slots > warp->slot_capacity) {
        size_t capacity = MAX(slots, 2 * warp->slot_capacity);
        warp->slots =
            sim_enlarge(warp->slots, warp->slot_capacity * sizeof(Slot), capacity * sizeof(Slot));
        warp->slot_capacity = capacity;
    }
    if (local > warp->local_capacity) {
        size_t capacity = MAX(local, 2 * warp->local_capacity);
        warp->local.data = sim_enlarge(warp->local.data, warp->local_capacity, capacity);
        warp->local.states = sim_enlarge(warp->local.states, warp->local_capacity, capacity);
        warp->local_capacity = capacity;
    }
}

VECTORISED void sim_enter(Warp *warp, Path *path, const Inst *from) {
    const Function *function = path->pc->function;
    make_room(warp, path, from);
    warp->cluster->toil += (function->frame_bytes + function->lasting_slots) / 16;
    Slot *frame = warp->slots + path->frame;
    for (uint32_t i = 0; i < function->lasting_slots; i++) {
        fill_lanes(&frame[i], i == FRAME_STACK ? path->stack : 0, path->mask);
        mark_slot(&frame[i], path->mask, all_if(i >= FRAME_REGISTERS), 0);
        frame[i].claim = (Claim){0};
    }
    for (uint32_t at = 0; at < function->frame_bytes; at += MAX_ACCESS) {
        EACH_LANE (l, path->mask) {
            memset(warp->local.data + local_offset(path->stack + at, l), 0, MAX_ACCESS);
            memset(warp->local.states + local_offset(path->stack + at, l), BYTE_NEVER, MAX_ACCESS);
        }
    }
}

static uint32_t frame_size(const Function *function) {
    return (function->frame_bytes + MAX_ACCESS - 1) / MAX_ACCESS * MAX_ACCESS;
}

static void copy_extents(Warp *warp, Mask lanes, uint32_t to_stack, const Extents *to,
                         uint32_t from_stack, const Extents *from) {
    for (int i = 0; i < MIN(to->count, from->count); i++) {
        for (uint32_t at = 0; at < MIN(to->items[i].size, from->items[i].size); at++) {
            EACH_LANE (l, lanes) {
                uint32_t target = local_offset(to_stack + to->items[i].offset + at, l);
                uint32_t source = local_offset(from_stack + from->items[i].offset + at, l);
                warp->local.data[target] = warp->local.data[source];
                warp->local.states[target] = warp->local.states[source];
            }
        }
    }
}

static void call_function(Warp *warp, Path *path, const Inst *inst, const Function *callee) {
    if (callee->builtin) {
        select_path(warp, path);
        warp->mask = path->mask;
        callee->builtin(warp, inst);
        path->pc++;
        return;
    }
    Path inner = *path;
    inner.pc = callee->insts.items;
    inner.frame += inst->function->slots;
    inner.stack += frame_size(inst->function);
    inner.depth++;
    sim_enter(warp, &inner, inst);
    fill_lanes(warp->slots + inner.frame + FRAME_CALLER, inst->site, path->mask);
    copy_extents(warp, path->mask, inner.stack, &callee->params, path->stack,
                 &inst->call->arguments);
    *path = inner;
}

void sim_call(Warp *warp, Path *path) {
    const Inst *inst = path->pc;
    if (inst->call->callee) {
        call_function(warp, path, inst, inst->call->callee);
        return;
    }
    if (warp->checked) sim_require_written(warp, inst, inst->src[0], path->mask, "a call");
    const Module *module = inst->function->module;
    for (Mask left = path->mask; left;) {
        select_path(warp, path); // A call may have moved the slots.
        uint64_t address = lane_value(warp, inst->src[0], first_lane(left));
        uint64_t index = address - WINDOW(WINDOW_FUNCTIONS);
        const Function *callee =
            index < (uint64_t)module->functions.count ? module->functions.items[index] : NULL;
        if (!callee || !callee->address_taken || callee->is_kernel)
            sim_raise(warp, inst, first_lane(left), SIM_FAULT_OUT_OF_BOUNDS,
                      "call to address 0x%llx, which is no function's",
                      (unsigned long long)address);
        Mask same = left & lanes_equal(warp, inst->src[0], address);
        left &= ~same;
        call_function(warp, sim_split(warp, path, same), inst, callee);
    }
}

const Inst *sim_caller(const Warp *warp, uint32_t frame, unsigned lane) {
    return warp->launch->kernel->module->sites.items[warp->slots[frame + FRAME_CALLER].lane[lane]];
}

void sim_return(Warp *warp, Path *path) {
    const Function *callee = path->pc->function;
    for (Mask left = path->mask; left;) {
        const Inst *call = sim_caller(warp, path->frame, first_lane(left));
        Mask same = left & lanes_equal(warp, (Operand){FRAME_CALLER, BANK_FRAME}, call->site);
        left &= ~same;
        Path *back = sim_split(warp, path, same);
        uint32_t stack = back->stack - frame_size(call->function);
        copy_extents(warp, same, stack, &call->call->results, back->stack, &callee->results);
        back->pc = call + 1;
        back->frame -= call->function->slots;
        back->stack = stack;
        back->depth--;
    }
}

// ---- Decoding ----

static void add_targets(Decoder *decoder, const Token *labels, int count) {
    Parser *parser = decoder->parser;
    Inst *inst = decoder->inst;
    if (parser->jumps.count + (int64_t)count > 1 << 22)
        ptx_lacking(decoder, "room for the targets");
    ptx_take(decoder, "uni");
    inst->step = STEP_BRANCH;
    inst->target_count = count;
    inst->targets = NEW_ARRAY(&parser->module->arena, const Inst *, count);
    for (int i = 0; i < count; i++)
        PUSH(&parser->scratch, parser->jumps, (Jump){labels[i], parser->scope, &inst->targets[i]});
}

static void decode_bra(Decoder *decoder) {
    const Arg *label = ptx_next(decoder);
    if (label->kind != ARG_NAME) ptx_malformed(decoder, "needs a label");
    add_targets(decoder, &label->name, 1);
}

static void decode_brx(Decoder *decoder) {
    ptx_src(decoder, ptx_next(decoder), T_U32, false);
    const Symbol *list = ptx_symbol(decoder, ptx_next(decoder));
    if (!list || list->kind != SYMBOL_TARGETS) ptx_malformed(decoder, "needs a list of targets");
    add_targets(decoder, list->labels.items, list->labels.count);
}

static void decode_extents(Decoder *decoder, Extents *extents) {
    if (!ptx_peek(decoder) || ptx_peek(decoder)->kind != ARG_LIST) return;
    const Arg *list = ptx_next(decoder);
    EACH (arg, list->items) {
        const Symbol *symbol = ptx_symbol(decoder, arg);
        if (!symbol && arg->kind == ARG_NAME)
            ptx_malformed(decoder, "passes `%.*s`, which is not declared", SPELLED(arg->name));
        if (!symbol || symbol->kind != SYMBOL_STACK)
            ptx_lacking(decoder, "arguments other than `.param`");
        PUSH(&decoder->parser->module->arena, *extents,
             (Extent){(uint32_t)symbol->value, (uint32_t)symbol->size});
    }
}

static void decode_call(Decoder *decoder) {
    Parser *parser = decoder->parser;
    Call *call = NEW(&parser->module->arena, Call);
    ptx_take(decoder, "uni");
    decode_extents(decoder, &call->results);
    const Arg *target = ptx_next(decoder);
    const Symbol *symbol = ptx_symbol(decoder, target);
    decode_extents(decoder, &call->arguments);
    if (symbol && symbol->function) {
        Function *callee = call->callee = symbol->function;
        if (callee->is_kernel) ptx_malformed(decoder, "cannot call the kernel `%s`", callee->name);
        if (call->arguments.count != callee->params.count)
            ptx_malformed(decoder, "passes %d arguments to `%s`, which takes %d",
                          call->arguments.count, callee->name, callee->params.count);
        PUSH(&parser->module->arena, parser->function->callees, callee);
    } else {
        ptx_add_src(decoder, ptx_register(decoder, target, T_U64, false));
        ptx_next(decoder); // The prototype.
        parser->function->calls_indirectly = true;
    }
    decoder->inst->call = call;
    decoder->inst->step = STEP_CALL;
    decoder->inst->site = 1;
}

static void decode_ret(Decoder *decoder) {
    ptx_take(decoder, "uni");
    decoder->inst->step = decoder->parser->function->is_kernel ? STEP_EXIT : STEP_RETURN;
}

static void decode_exit(Decoder *decoder) { decoder->inst->step = STEP_EXIT; }

static void run_trap(Warp *warp, const Inst *inst) {
    sim_raise(warp, inst, first_lane(warp->mask), SIM_FAULT_TRAP, "the kernel ran `trap`");
}

static void decode_trap(Decoder *decoder) { decoder->inst->run = run_trap; }

static void decode_nanosleep(Decoder *decoder) {
    ptx_src(decoder, ptx_next(decoder), ptx_type(decoder, TYPE(U32)), false);
}

// Launches never overlap, so there is nothing to wait for.
static void decode_dependency(Decoder *decoder) { ptx_require(decoder, "wait launch_dependents"); }

const Row ptx_control_rows[] = {{"bra", 0, SIM_CLASS_CONTROL, decode_bra},
                                {"brx.idx", 0, SIM_CLASS_CONTROL, decode_brx},
                                {"call", 0, SIM_CLASS_CONTROL, decode_call},
                                {"ret", 0, SIM_CLASS_CONTROL, decode_ret},
                                {"exit", 0, SIM_CLASS_CONTROL, decode_exit},
                                {"trap", 0, SIM_CLASS_CONTROL, decode_trap},
                                {"nanosleep", 0, SIM_CLASS_CONTROL, decode_nanosleep},
                                {"griddepcontrol", 0, SIM_CLASS_CONTROL, decode_dependency},
                                {0}};
