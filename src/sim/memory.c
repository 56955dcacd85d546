// ld and st.
#include "sim/parser.h"

void sim_unpack(Warp *warp, const Slot *words, const Operand *dst, int count, Type type) {
    int size = type_size(type);
    for (int i = 0; i < count; i++) {
        Slot *to = slot_of(warp, dst[i]), part;
        const Slot *from = &words[i * size / 4];
        if (size < 4) {
            int byte = i * size % 4;
            EVERY_LANE (l) part.lane[l] = (uint32_t)extend(type, from->lane[l] >> 8 * byte);
            Mask above = has_sign(type) ? from->unwritten[byte + size - 1] : 0;
            for (int k = 0; k < 4; k++)
                part.unwritten[k] = k < size ? from->unwritten[byte + k] : above;
            part.origin = from->origin;
            from = &part;
        }
        copy_slot(to, from, warp->mask);
        if (size == 8) {
            copy_slot(to + 1, from + 1, warp->mask);
        } else if (dst[i].wide) {
            EVERY_LANE (l) part.lane[l] = all_if(has_sign(type) && from->lane[l] >> 31);
            put_lanes(to + 1, part.lane, warp->mask);
            mark_slot(to + 1, warp->mask, has_sign(type) ? from->unwritten[3] : 0, from->origin);
        }
    }
}

void sim_pack(const Warp *warp, Slot *words, const Operand *src, int count, Type type) {
    int size = type_size(type);
    if (size < 4) memset(words, 0, (size_t)(count * size + 3) / 4 * sizeof *words);
    for (int i = 0; i < count; i++) {
        const Slot *from = slot_of(warp, src[i]);
        Slot *to = &words[i * size / 4];
        if (size >= 4) {
            memcpy(to, from, (size_t)size / 4 * sizeof *to);
            continue;
        }
        int byte = i * size % 4;
        EVERY_LANE (l) to->lane[l] |= (from->lane[l] & (uint32_t)low_bits(8 * size)) << 8 * byte;
        for (int k = 0; k < size; k++) to->unwritten[byte + k] = from->unwritten[k];
        if (unwritten_in(from, size) & warp->mask) to->origin = from->origin;
    }
}

static void run_ld(Warp *warp, const Inst *inst) {
    Request request;
    Slot words[MAX_ACCESS / 4];
    begin_request(warp, &request, inst, inst->dst_count * type_size(inst->form.type));
    sim_load(warp, &request, words);
    sim_unpack(warp, words, inst->dst, inst->dst_count, inst->form.type);
}

// The commonest load goes straight to its register.
static void run_ld_word(Warp *warp, const Inst *inst) {
    Request request;
    begin_request(warp, &request, inst, type_size(inst->form.type));
    sim_load(warp, &request, slot_of(warp, inst->dst[0]));
}

static void run_ld_shared(Warp *warp, const Inst *inst) {
    if (inst->form.flags || !sim_load_regular(warp, inst)) run_ld_word(warp, inst);
}

// A kernel's parameter, at an offset that was checked when it was decoded.
VECTORISED static void run_ld_parameter(Warp *warp, const Inst *inst) {
    const Buffer *params = &warp->launch->params;
    uint64_t value = 0;
    memcpy(&value, params->data + ((uint64_t)inst->offset - params->base), inst->dst[0].size);
    value = extend(inst->form.type, value);
    for (int half = 0; half <= inst->dst[0].wide; half++)
        fill_lanes(slot_of(warp, inst->dst[0]) + half, (uint32_t)(value >> 32 * half), warp->mask);
    mark_operand(warp, inst->dst[0], warp->mask, 0, 0);
}

static void run_st(Warp *warp, const Inst *inst) {
    Request request;
    Slot words[MAX_ACCESS / 4];
    int count = inst->src_count - 1;
    begin_request(warp, &request, inst, count * type_size(inst->form.type));
    if (count > 1) sim_pack(warp, words, inst->src + 1, count, inst->form.type);
    sim_store(warp, &request, count > 1 ? words : slot_of(warp, inst->src[1]), 0);
    if (inst->form.flags & RELEASE) sim_publish(warp, inst->reach);
}

int ptx_elements(Decoder *decoder, uint32_t types) {
    int count = 1 << (1 + ptx_choose(decoder, "v2 v4 v8"));
    decoder->inst->form.type = (uint8_t)ptx_type(decoder, types);
    if (count * type_size(decoder->inst->form.type) > MAX_ACCESS)
        ptx_malformed(decoder, "moves more than %d bytes", MAX_ACCESS);
    return count;
}

// A function's parameters are in its local memory, and a kernel's in a buffer of their own.
static int decode_access(Decoder *decoder, int address_at) {
    Inst *inst = decoder->inst;
    inst->is_constant = ptx_take(decoder, "const");
    inst->space = inst->is_constant ? SPACE_GLOBAL : ptx_space(decoder);
    if (ptx_take(decoder, "param param::entry param::func") && address_at < decoder->args.count) {
        const Symbol *symbol = ptx_symbol(decoder, &decoder->args.items[address_at]);
        bool on_stack =
            !decoder->parser->function->is_kernel || (symbol && symbol->kind == SYMBOL_STACK);
        inst->space = on_stack ? SPACE_LOCAL : SPACE_GLOBAL;
    }
    ptx_ordering(decoder);
    return ptx_elements(decoder, ~TYPE(PRED));
}

static void decode_ld(Decoder *decoder) {
    Inst *inst = decoder->inst;
    int count = decode_access(decoder, 1), size = type_size(inst->form.type);
    ptx_vector(decoder, count, inst->form.type, true, true);
    inst->offset = ptx_address(decoder);
    inst->run = count == 1 && size == (decoder->dst[0].wide ? 8 : 4) ? run_ld_word : run_ld;
    if (inst->run == run_ld_word && size == 4 && inst->space == SPACE_SHARED)
        inst->run = run_ld_shared;
    uint64_t at = (uint64_t)inst->offset - WINDOW_MIDDLE(WINDOW_PARAMS);
    uint32_t bytes = decoder->parser->function->param_bytes;
    bool is_fixed = decoder->src[0].bank == BANK_CONSTANT && !decoder->src[0].slot;
    if (count > 1 || !is_fixed || at >= bytes || at + size > bytes || at % size) return;
    inst->run = run_ld_parameter;
    inst->tally = SIM_CLASS_MOVE;
    inst->site = 0;
}

static void decode_st(Decoder *decoder) {
    Inst *inst = decoder->inst;
    int count = decode_access(decoder, 0);
    inst->offset = ptx_address(decoder);
    ptx_vector(decoder, count, inst->form.type, false, true);
    inst->run = run_st;
}

const Row ptx_memory_rows[] = {{"ld", 0, SIM_CLASS_MEMORY, decode_ld},
                               {"ldu", 0, SIM_CLASS_MEMORY, decode_ld},
                               {"st", 0, SIM_CLASS_MEMORY, decode_st},
                               {0}};
