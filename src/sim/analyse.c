// Passes over a function that has just been read.
#include "sim/parser.h"

// ---- The order in which diverged lanes run ----
//
// Lanes meet again if those that are behind always run first. The text's order will not do for
// "behind", since compilers move rare blocks to the end. Ranks are a topological order without
// the back edges, in which a loop's body comes before whatever follows the loop.

typedef struct {
    int from, to;
    bool back;
} Edge;

typedef struct {
    VEC(Edge *) out, in;
    enum { UNSEEN, OPEN, CLOSED } state;
    int next_edge, waiting;
    int height; // twice its depth in loops, less one for a header
    int loop;   // the latest header, plus one, whose loop it was found in
} Node;

// Past this much work for each instruction, the order is only topological.
enum { EFFORT = 200 };

static Node *flow_graph(Arena *arena, const Function *function) {
    Node *nodes = NEW_ARRAY(arena, Node, function->insts.count);
    for (int i = 0; i < function->insts.count; i++) {
        const Inst *inst = &function->insts.items[i];
        bool leaves =
            inst->step == STEP_BRANCH || inst->step == STEP_RETURN || inst->step == STEP_EXIT;
        for (int t = leaves && !inst->guarded ? 0 : -1; t < inst->target_count; t++) {
            Edge *edge = NEW(arena, Edge);
            *edge = (Edge){i, t < 0 ? i + 1 : (int)(inst->targets[t] - function->insts.items)};
            PUSH(arena, nodes[i].out, edge);
            PUSH(arena, nodes[edge->to].in, edge);
        }
    }
    return nodes;
}

static void find_back_edges(Node *nodes, int *stack) {
    nodes[0].state = OPEN;
    stack[0] = 0;
    for (int count = 1; count;) {
        Node *node = &nodes[stack[count - 1]];
        if (node->next_edge == node->out.count) {
            node->state = CLOSED, count--;
            continue;
        }
        Edge *edge = node->out.items[node->next_edge++];
        Node *to = &nodes[edge->to];
        edge->back = to->state == OPEN;
        to->waiting += !edge->back;
        if (to->state == UNSEEN) to->state = OPEN, stack[count++] = edge->to;
    }
}

static void measure_loop(Node *nodes, int header, int *stack, int64_t *effort) {
    bool is_header = false;
    nodes[header].loop = header + 1;
    stack[0] = header;
    for (int count = 1; count && *effort > 0;) {
        int at = stack[--count];
        EACH (edge, nodes[at].in) {
            --*effort;
            if (at == header && !(*edge)->back) continue;
            is_header = true;
            Node *from = &nodes[(*edge)->from];
            if (from->loop == header + 1 || from->state == UNSEEN) continue;
            from->loop = header + 1;
            from->height += 2;
            stack[count++] = (*edge)->from;
        }
    }
    nodes[header].height += is_header;
}

// A callee may end the thread, so a call counts as a way out.
static void find_ways_out(Function *function, const Node *nodes, int *stack) {
    Inst *insts = function->insts.items;
    int count = 0;
    for (int i = 0; i < function->insts.count; i++) {
        Step step = insts[i].step;
        insts[i].can_leave = step == STEP_RETURN || step == STEP_EXIT || step == STEP_CALL;
        if (insts[i].can_leave) stack[count++] = i;
    }
    while (count) {
        const Node *node = &nodes[stack[--count]];
        EACH (edge, node->in) {
            int from = (*edge)->from;
            if (!insts[from].can_leave) stack[count++] = from;
            insts[from].can_leave = true;
        }
    }
}

void ptx_rank(Parser *parser) {
    Function *function = parser->function;
    Node *nodes = flow_graph(&parser->scratch, function);
    int *ready = NEW_ARRAY(&parser->scratch, int, function->insts.count);
    int64_t effort = (int64_t)EFFORT * function->insts.count;
    find_ways_out(function, nodes, ready);
    find_back_edges(nodes, ready);
    for (int i = 0; i < function->insts.count; i++) measure_loop(nodes, i, ready, &effort);
    ready[0] = 0;
    for (int count = 1; count;) {
        int best = count - 1;
        for (int i = count - 2; i >= 0 && effort-- > 0; i--) {
            int higher = nodes[ready[i]].height - nodes[ready[best]].height;
            if (higher > 0 || (higher == 0 && ready[i] < ready[best])) best = i;
        }
        int at = ready[best];
        ready[best] = ready[--count];
        function->insts.items[at].rank = parser->ranks++;
        EACH (edge, nodes[at].out)
            if (!(*edge)->back && !--nodes[(*edge)->to].waiting) ready[count++] = (*edge)->to;
    }
}

// ---- Reads that take part in synchronisation ----

enum { SLICE_PASSES = 4 };

static bool any_marked(const bool *marked, const Operand *operands, int count) {
    for (int i = 0; i < count; i++)
        if (operands[i].bank == BANK_FRAME && marked[operands[i].slot]) return true;
    return false;
}

static void mark_all(bool *marked, const Operand *operands, int count) {
    for (int i = 0; i < count; i++)
        if (operands[i].bank == BANK_FRAME) marked[operands[i].slot] = true;
}

// Whether threads might signal through shared memory: by an atomic, in a call, or by a strong
// read that may decide a guard.
static bool may_signal(Parser *parser) {
    const Function *function = parser->function;
    bool *decides = NEW_ARRAY(&parser->scratch, bool, parser->registers);
    for (int pass = 0; pass < SLICE_PASSES; pass++) {
        for (int i = function->insts.count; i-- > 0;) {
            const Inst *inst = &function->insts.items[i];
            bool strong = inst->form.flags & STRONG && inst->space != SPACE_GLOBAL;
            if (strong && (inst->space != SPACE_SHARED || inst->tally != SIM_CLASS_MEMORY))
                return true;
            if (inst->call && !(inst->call->callee && inst->call->callee->builtin)) return true;
            mark_all(decides, &inst->guard, 1);
            if (!any_marked(decides, inst->dst, inst->dst_count)) continue;
            if (strong) return true;
            mark_all(decides, inst->src, inst->src_count);
        }
    }
    return false;
}

// Where they do not, volatile shared memory is the old way of sharing within a warp. Between
// warps it needs barriers like any other.
static void find_lockstep(Parser *parser) {
    if (!parser->function->is_kernel || may_signal(parser)) return;
    EACH (inst, parser->function->insts) {
        inst->in_lockstep = inst->space == SPACE_SHARED && inst->form.flags & STRONG;
        if (inst->in_lockstep) inst->form.flags &= ~STRONG;
    }
}

// An atomic whose result nobody reads orders nothing. And a plain load that only makes the first
// guess of a compare-and-swap loop may race harmlessly, so it counts as strong.
void ptx_classify_reads(Parser *parser) {
    Function *function = parser->function;
    find_lockstep(parser);
    bool *read = NEW_ARRAY(&parser->scratch, bool, parser->registers);
    bool *guess = NEW_ARRAY(&parser->scratch, bool, parser->registers);
    EACH (inst, function->insts) {
        mark_all(read, inst->src, inst->src_count);
        if (sim_is_compare_and_swap(inst)) mark_all(guess, inst->src + 1, 1);
    }
    EACH (inst, function->insts)
        if (inst->form.flags & STRONG && any_marked(read, inst->dst, inst->dst_count))
            inst->form.flags |= ACQUIRE;
    for (int pass = 0; pass < SLICE_PASSES; pass++) {
        for (int i = function->insts.count; i-- > 0;) {
            Inst *inst = &function->insts.items[i];
            if (!any_marked(guess, inst->dst, inst->dst_count)) continue;
            if (inst->flow == FLOW_BITS) mark_all(guess, inst->src, inst->src_count);
            if (inst->tally != SIM_CLASS_MEMORY || inst->space == SPACE_LOCAL) continue;
            inst->form.flags |= STRONG;
            inst->takes_turn |= inst->space != SPACE_SHARED;
        }
    }
}

// ---- Slots ----
//
// Most registers are written and then used up within one basic block. They share slots, which
// keeps a warp in the cache, and need no clearing when a call begins.

typedef struct {
    int block, last; // the basic block that names it, from 1, and its last instruction
    bool lasting, wide, placed;
    uint32_t slot;
} Register;

typedef struct {
    Arena *arena;
    Register *registers;
    VEC(uint32_t) spare[2]; // by width
    uint32_t slots;
} Allocator;

// The guard, then the sources, then the destinations. NULL for any that is not a register.
static Operand *register_at(Inst *inst, int place) {
    Operand *operand = place == 0                 ? &inst->guard
                       : place <= inst->src_count ? &inst->src[place - 1]
                                                  : &inst->dst[place - 1 - inst->src_count];
    return operand->bank == BANK_FRAME && operand->slot >= FRAME_REGISTERS ? operand : NULL;
}

static int operand_count(const Inst *inst) { return 1 + inst->src_count + inst->dst_count; }

static void survey(Allocator *allocator, Function *function) {
    bool *is_target = NEW_ARRAY(allocator->arena, bool, function->insts.count);
    EACH (inst, function->insts)
        for (int t = 0; t < inst->target_count; t++)
            is_target[inst->targets[t] - function->insts.items] = true;
    for (int i = 0, block = 1; i < function->insts.count; i++) {
        Inst *inst = &function->insts.items[i];
        block += is_target[i];
        for (int place = 0; place < operand_count(inst); place++) {
            const Operand *operand = register_at(inst, place);
            if (!operand) continue;
            Register *reg = &allocator->registers[operand->slot];
            reg->lasting |=
                reg->block ? reg->block != block : inst->guarded || place <= inst->src_count;
            reg->block = block, reg->last = i, reg->wide = operand->wide;
        }
    }
}

static void place_register(Allocator *allocator, Register *reg) {
    reg->placed = true;
    if (allocator->spare[reg->wide].count) {
        reg->slot = allocator->spare[reg->wide].items[--allocator->spare[reg->wide].count];
    } else {
        reg->slot = allocator->slots;
        allocator->slots += 1 + reg->wide;
    }
}

void ptx_assign_slots(Parser *parser, const bool *pinned) {
    Function *function = parser->function;
    Allocator allocator = {&parser->scratch,
                           NEW_ARRAY(&parser->scratch, Register, parser->registers),
                           .slots = FRAME_REGISTERS};
    survey(&allocator, function);
    for (uint32_t i = 0; i < parser->registers; i++) {
        allocator.registers[i].lasting |= pinned[i];
        if (allocator.registers[i].lasting) place_register(&allocator, &allocator.registers[i]);
    }
    function->lasting_slots = allocator.slots;
    for (int i = 0; i < function->insts.count; i++) {
        Inst *inst = &function->insts.items[i];
        for (int place = 0; place < operand_count(inst); place++) {
            const Operand *operand = register_at(inst, place);
            if (operand && !allocator.registers[operand->slot].placed)
                place_register(&allocator, &allocator.registers[operand->slot]);
        }
        for (int place = 0; place < operand_count(inst); place++) {
            Operand *operand = register_at(inst, place);
            if (!operand) continue;
            Register *reg = &allocator.registers[operand->slot];
            operand->slot = reg->slot;
            if (reg->lasting || reg->last != i) continue;
            reg->last = -1;
            PUSH(allocator.arena, allocator.spare[reg->wide], reg->slot);
        }
    }
    function->slots = allocator.slots;
}
