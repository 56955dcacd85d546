// Finds which local array an access belongs to, so that it cannot run into the next unseen.
//
// An address that comes from one array by moves and additions alone is held to that array. nvcc
// declares one array for the whole frame, but starts each of the source's as `%SPL + offset`.
#include "sim/parser.h"

enum { MAX_PASSES = 16, MAX_LOCALS = 256 };

// What a register holds: one of these, or an address in the array at that offset in the frame.
enum { NOTHING_YET = -1, NO_ADDRESS = -2, ANY_ADDRESS = -3 };

typedef struct {
    Parser *parser;
    int64_t *holds;
    int64_t *depot; // by register: where the frame that it is the start of begins, plus 1
    VEC(int64_t) starts;
} Tracer;

// A constant of up to 32 bits, or -1.
static int64_t constant_in(const Tracer *tracer, Operand operand) {
    if (operand.bank != BANK_CONSTANT) return -1;
    const Slot *slot = &tracer->parser->module->constants.items[operand.slot];
    return slot[1].lane[0] ? -1 : (int64_t)slot->lane[0];
}

static bool names_variable(const Inst *inst) {
    return inst->scalar == sim_integer_add && inst->src[0].bank == BANK_FRAME &&
           inst->src[0].slot == FRAME_STACK;
}

static const Local *local_at(const Parser *parser, int64_t offset) {
    EACH (local, parser->locals)
        if (offset >= local->extent.offset && offset < local->extent.offset + local->extent.size)
            return local;
    return NULL;
}

// The array whose address the instruction takes, if it takes one.
static int64_t array_named(Tracer *tracer, const Inst *inst) {
    if (inst->scalar != sim_integer_add || inst->src[0].bank != BANK_FRAME) return NOTHING_YET;
    int64_t offset = constant_in(tracer, inst->src[1]), depot = tracer->depot[inst->src[0].slot];
    if (depot && offset >= 0 && local_at(tracer->parser, depot - 1 + offset))
        return depot - 1 + offset;
    if (!names_variable(inst)) return NOTHING_YET;
    const Local *local = local_at(tracer->parser, offset);
    if (!local || local->extent.offset != offset) return ANY_ADDRESS;
    if (local->is_depot) tracer->depot[inst->dst[0].slot] = offset + 1;
    return local->is_depot ? ANY_ADDRESS : offset;
}

static int64_t held_in(const Tracer *tracer, Operand operand) {
    return operand.bank == BANK_FRAME ? tracer->holds[operand.slot] : NO_ADDRESS;
}

static int64_t sum_of(int64_t a, int64_t b) {
    if (a == NOTHING_YET || b == NOTHING_YET) return NOTHING_YET;
    return a == NO_ADDRESS ? b : b == NO_ADDRESS ? a : ANY_ADDRESS;
}

static int64_t result_of(Tracer *tracer, const Inst *inst) {
    int64_t named = array_named(tracer, inst);
    if (named != NOTHING_YET) return named;
    bool is_move = inst->tally == SIM_CLASS_MOVE && inst->flow == FLOW_BITS &&
                   inst->src_count == 1 && inst->dst_count == 1;
    if (is_move) return held_in(tracer, inst->src[0]);
    if (inst->scalar == sim_integer_add && inst->flow)
        return sum_of(held_in(tracer, inst->src[0]), held_in(tracer, inst->src[1]));
    if (inst->scalar == sim_wide_multiply_add) return held_in(tracer, inst->src[2]);
    // A difference of addresses may lead from one array to another.
    for (int i = 0; inst->flow && i < inst->src_count; i++)
        if (held_in(tracer, inst->src[i]) >= 0 || held_in(tracer, inst->src[i]) == ANY_ADDRESS)
            return ANY_ADDRESS;
    return NO_ADDRESS;
}

static bool trace_once(Tracer *tracer) {
    bool changed = false;
    EACH (inst, tracer->parser->function->insts) {
        int64_t result = inst->dst_count ? result_of(tracer, inst) : NOTHING_YET;
        for (int i = 0; result != NOTHING_YET && i < inst->dst_count; i++) {
            int64_t *holds = &tracer->holds[inst->dst[i].slot];
            int64_t joined = *holds == NOTHING_YET || *holds == result ? result : ANY_ADDRESS;
            changed |= joined != *holds;
            *holds = joined;
        }
    }
    return changed;
}

static Extent extent_from(const Tracer *tracer, int64_t start) {
    Extent whole = local_at(tracer->parser, start)->extent;
    int64_t end = whole.offset + whole.size;
    EACH (other, tracer->starts)
        if (*other > start) end = MIN(end, *other);
    return (Extent){(uint32_t)start, (uint32_t)(end - start)};
}

void ptx_bound_locals(Parser *parser) {
    if (!parser->locals.count || parser->locals.count > MAX_LOCALS) return;
    Tracer tracer = {parser, NEW_ARRAY(&parser->scratch, int64_t, parser->registers),
                     NEW_ARRAY(&parser->scratch, int64_t, parser->registers)};
    for (uint32_t i = 0; i < parser->registers; i++) tracer.holds[i] = NOTHING_YET;
    for (int pass = 0; trace_once(&tracer); pass++)
        if (pass == MAX_PASSES) return;
    EACH (inst, parser->function->insts) {
        int64_t start = array_named(&tracer, inst);
        if (start >= 0 && tracer.starts.count < MAX_LOCALS)
            PUSH(&parser->scratch, tracer.starts, start);
    }
    EACH (inst, parser->function->insts)
        if (inst->space == SPACE_LOCAL && inst->site && held_in(&tracer, inst->src[0]) >= 0)
            inst->array = extent_from(&tracer, held_in(&tracer, inst->src[0]));
}
