// wgmma and its groups. Each warp makes its own 16 rows of the product when it issues one.
#include "sim/proxy.h"
#include "sim/real.h"

enum { ROWS = 16, MAX_COLUMNS = 256, DEPTH_BYTES = 32, A_REGISTERS = 4 };

// `op` of a Form is B's type, `from` is A's, and `mode` has these. `offset` is n.
enum { A_IN_REGISTERS = 1, NEGATED = 2, A_TRANSPOSED = 4, B_TRANSPOSED = 8 };
// The sources.
enum { B_DESCRIPTOR, ACCUMULATES, A_OPERAND };

// An operand's values. A line is one of A's rows or of B's columns.
typedef struct {
    float values[DEPTH_BYTES][MAX_COLUMNS]; // by k and line
    bool spoiled[MAX_COLUMNS];
    uint32_t origin;
} Panel;

// ---- Operands ----

typedef struct {
    uint32_t start, leading, stride; // in bytes
    uint32_t span, first_row;        // of the swizzle
    bool transposed;
} Layout;

static Layout layout_of(Warp *warp, const Inst *inst, Operand operand, bool transposed) {
    static const uint32_t spans[] = {PIECE, 128, 64, 32};
    if (warp->checked) sim_require_written(warp, inst, operand, ALL_LANES, "a matrix descriptor");
    uint64_t bits = lane_value(warp, operand, 0);
    Mask others = ~lanes_equal(warp, operand, bits);
    if (others)
        sim_raise(warp, inst, first_lane(others), SIM_FAULT_ASYNC_MATRIX,
                  "the lanes of a warp give different matrix descriptors");
    return (Layout){(bits & 0x3fff) * PIECE,
                    (bits >> 16 & 0x3fff) * PIECE,
                    (bits >> 32 & 0x3fff) * PIECE,
                    spans[bits >> 62],
                    bits >> 49 & 7,
                    transposed};
}

// A piece runs along k: it is half `across` of line `along`. In a transposed operand it runs
// along the lines: it is the `along`th eight of them, and `across` is k.
INLINE uint32_t piece_address(const Layout *layout, uint32_t along, uint32_t across) {
    uint32_t span = layout->span, in_span = span / PIECE, offset;
    if (!layout->transposed)
        offset = along / 8 * layout->stride + along % 8 * span +
                 across * (span == PIECE ? layout->leading : PIECE);
    else if (span == PIECE)
        offset = along * layout->stride + across % 8 * PIECE + across / 8 * layout->leading;
    else
        offset = along % in_span * PIECE + along / in_span * layout->leading + across % 8 * span +
                 across / 8 * layout->stride;
    return swizzled(layout->start + offset, span, layout->first_row);
}

INLINE void widen_as(Type type, const Slot *word, int part, float *restrict values) {
    EVERY_LANE (l) {
        uint32_t bits = word->lane[l] >> type_bits(type) * part;
        values[l] = is_real(type) ? to_single(type, bits) : (float)(int64_t)extend(type, bits);
    }
}

// The element `part` of each lane's word.
INLINE void widen(Type type, const Slot *word, int part, float *values) {
    switch (type) {
    case T_F16: widen_as(T_F16, word, part, values); break;
    case T_BF16: widen_as(T_BF16, word, part, values); break;
    case T_TF32: widen_as(T_TF32, word, part, values); break;
    default: widen_as(type, word, part, values);
    }
}

INLINE void note_spoiled(Panel *panel, const Slot *word, int part, int size, Mask lanes,
                         const uint32_t *lines, uint32_t more) {
    Mask unwritten = 0;
    for (int i = part * size; i < (part + 1) * size; i++) unwritten |= word->unwritten[i];
    EACH_LANE (l, unwritten & lanes)
        panel->spoiled[lines[l] + more] = true, panel->origin = word->origin;
}

// Reads `count` lines from the line `first` on.
VECTORISED static void read_shared(Warp *warp, const Inst *inst, const Layout *layout, Type type,
                                   uint32_t first, uint32_t count, Panel *panel) {
    int size = type_size(type), in_word = 4 / size;
    uint32_t in_piece = PIECE / (uint32_t)size, pieces = count * DEPTH_BYTES / PIECE;
    Use use = use_by(warp, inst, 0, known_at(warp->block, KNOWN_MATRIX, warp->index / WARPGROUP),
                     warp->matrix.committed);
    for (uint32_t done = 0; done < pieces; done += LANES) {
        Request request = {inst, (Mask)low_bits((int)(pieces - done)), PIECE, SPACE_SHARED,
                           .use = &use};
        uint32_t lines[LANES], depths[LANES]; // of each piece's first element
        EVERY_LANE (l) {
            uint32_t piece = done + (uint32_t)l;
            lines[l] = layout->transposed ? piece / 16 * 8 : piece / 2;
            depths[l] = layout->transposed ? piece % 16 : piece % 2 * in_piece;
            request.low[l] = layout->transposed
                                 ? piece_address(layout, (first + lines[l]) / 8, depths[l])
                                 : piece_address(layout, first + lines[l], piece % 2);
            request.high[l] = (uint32_t)(WINDOW(WINDOW_SHARED) >> 32);
        }
        Slot words[PIECE_WORDS] = {0};
        sim_load_uncounted(warp, &request, words);
        for (uint32_t i = 0; i < in_piece; i++) {
            float values[LANES];
            uint32_t along = layout->transposed ? i : 0;
            widen(type, &words[i / in_word], (int)i % in_word, values);
            note_spoiled(panel, &words[i / in_word], (int)i % in_word, size, request.mask, lines,
                         along);
            EVERY_LANE (l) panel->values[depths[l] + i - along][lines[l] + along] = values[l];
        }
    }
}

// The registers are laid out as for mma.
static void read_registers(const Warp *warp, const Operand *registers, Type type, Panel *panel) {
    int size = type_size(type), in_word = 4 / size;
    uint32_t rows[LANES];
    EVERY_LANE (l) rows[l] = (uint32_t)l / 4;
    for (int r = 0; r < A_REGISTERS; r++) {
        for (int part = 0; part < in_word; part++) {
            float values[LANES];
            const Slot *word = slot_of(warp, registers[r]);
            widen(type, word, part, values);
            note_spoiled(panel, word, part, size, all_if(warp->checked), rows, r % 2 * 8U);
            EVERY_LANE (l)
                panel->values[(r / 2 * 4 + l % 4) * in_word + part][r % 2 * 8 + l / 4] = values[l];
        }
    }
}

// ---- The product ----

// Lane l has row l / 4 of eight, and the (l % 4)th pair of eight columns.
typedef double Quad __attribute__((vector_size(4 * sizeof(double))));
typedef union {
    Quad rows[8];
    double lanes[LANES];
} Sums;

INLINE void accumulate(Form form, Slot *slot, int part, const Sums *sums, Mask keeps) {
    if (form.type == T_F32) {
        EVERY_LANE (l)
            slot->lane[l] = f32_bits(
                (float)(sums->lanes[l] + as_f32(slot->lane[l] & all_if(keeps & lane_bit[l]))));
        return;
    }
    EVERY_LANE (l) {
        uint32_t old = keeps & lane_bit[l] ? slot->lane[l] : 0;
        if (form.type == T_F16) {
            uint32_t sum = (uint32_t)sim_narrow(
                T_F16, sums->lanes[l] + to_single(T_F16, old >> 16 * part), ROUND_NEAREST, false);
            slot->lane[l] = blend(0xffffU << 16 * part, sum << 16 * part, slot->lane[l]);
        } else {
            int64_t sum = (int64_t)sums->lanes[l] + (int32_t)old;
            slot->lane[l] =
                (uint32_t)(form.flags & SATFINITE ? MAX(MIN(sum, INT32_MAX), INT32_MIN) : sum);
        }
    }
}

static void mark_results(Warp *warp, const Inst *inst, const Panel *a, const Panel *b, Mask keeps) {
    int in_word = 4 / type_size(inst->form.type);
    bool any = memchr(a->spoiled, true, ROWS) || memchr(b->spoiled, true, (size_t)inst->offset);
    for (int r = 0; r < inst->dst_count; r++) {
        Slot *slot = slot_of(warp, inst->dst[r]);
        mark_slot(slot, ~keeps, 0, 0);
        for (int byte = 0; any && byte < 4; byte++) {
            int element = r * in_word + byte * in_word / 4;
            Mask spoiled = 0;
            EVERY_LANE (l)
                spoiled |= all_if(a->spoiled[element / 2 % 2 * 8 + l / 4] |
                                  b->spoiled[element / 4 * 8 + l % 4 * 2 + element % 2]) &
                           lane_bit[l];
            slot->unwritten[byte] |= spoiled;
            if (spoiled) slot->origin = MAX(a->origin, b->origin);
        }
    }
}

// As for mma, the sum is made in f64 and rounded once.
VECTORISED static void multiply(Warp *warp, const Inst *inst, const Panel *a, const Panel *b,
                                Mask keeps) {
    int depth = DEPTH_BYTES / type_size(inst->form.from), in_word = 4 / type_size(inst->form.type);
    double left[DEPTH_BYTES][ROWS], sign = inst->form.mode & NEGATED ? -1 : 1;
    for (int k = 0; k < depth; k++)
        for (int row = 0; row < ROWS; row++) left[k][row] = sign * a->values[k][row];
    for (int column = 0; column < inst->offset; column += column % 2 ? 7 : 1) {
        Quad right[DEPTH_BYTES];
        for (int k = 0; k < depth; k++) {
            const float *values = &b->values[k][column];
            right[k] = (Quad){values[0], values[2], values[4], values[6]};
        }
        for (int half = 0; half < 2; half++) {
            Sums sums = {0};
            for (int k = 0; k < depth; k++)
#pragma GCC unroll 8
                for (int row = 0; row < 8; row++)
                    sums.rows[row] += left[k][8 * half + row] * right[k];
            int element = column / 8 * 4 + 2 * half + column % 2;
            accumulate(inst->form, slot_of(warp, inst->dst[element / in_word]), element % in_word,
                       &sums, keeps);
        }
    }
}

static void require_warpgroup(Warp *warp, const Inst *inst) {
    sim_require_whole_warp(warp, inst);
    if ((uint32_t)(warp->index / WARPGROUP + 1) * WARPGROUP * LANES > warp->launch->threads)
        sim_raise(warp, inst, 0, SIM_FAULT_BARRIER, "wgmma needs a whole warpgroup of 128 threads");
}

static void run_wgmma(Warp *warp, const Inst *inst) {
    Form form = inst->form;
    Panel a, b;
    memset(a.spoiled, 0, sizeof a.spoiled);
    memset(b.spoiled, 0, sizeof b.spoiled);
    a.origin = b.origin = 0;
    require_warpgroup(warp, inst);
    sim_sync_lanes(warp, ALL_LANES, false);
    if (warp->checked) {
        sim_require_written(warp, inst, inst->src[ACCUMULATES], ALL_LANES, "a wgmma");
        sim_claim_registers(warp, inst, inst->src + A_OPERAND,
                            form.mode & A_IN_REGISTERS ? A_REGISTERS : 0);
    }
    if (form.mode & A_IN_REGISTERS) {
        read_registers(warp, inst->src + A_OPERAND, form.from, &a);
    } else {
        Layout layout = layout_of(warp, inst, inst->src[A_OPERAND], form.mode & A_TRANSPOSED);
        read_shared(warp, inst, &layout, form.from, (uint32_t)(warp->index % WARPGROUP * ROWS),
                    ROWS, &a);
    }
    Layout layout = layout_of(warp, inst, inst->src[B_DESCRIPTOR], form.mode & B_TRANSPOSED);
    read_shared(warp, inst, &layout, form.op, 0, (uint32_t)inst->offset, &b);
    Mask keeps = true_lanes(warp, inst->src[ACCUMULATES]);
    multiply(warp, inst, &a, &b, keeps);
    if (warp->checked) mark_results(warp, inst, &a, &b, keeps);
    warp->cluster->toil += (uint64_t)inst->offset;
}

// ---- Groups ----

// A group is the whole warpgroup's, so a wait for it lasts until all four warps have issued it.
// Then one thread may speak for all, as the usual pipelines do.
static void try_to_pass(Warp *warp, Path *path) {
    uint32_t committed = warp->matrix.committed,
             due = committed - (uint32_t)MIN(committed, (uint64_t)path->pc->offset);
    const Warp *first = warp - warp->index % WARPGROUP;
    for (int i = 0; i < WARPGROUP; i++)
        if (first[i].matrix.committed < due) return;
    warp->matrix.ended = MAX(warp->matrix.ended, due);
    uint32_t *known =
        &warp->knows->times[known_at(warp->block, KNOWN_MATRIX, warp->index / WARPGROUP)];
    *known = MAX(*known, due);
    path->state = PATH_READY;
    path->pc++;
}

void sim_matrix_wait(Warp *warp, Path *path) {
    if (warp->index / WARPGROUP == warp->block->warp_count / WARPGROUP)
        require_warpgroup(warp, path->pc);
    path->state = PATH_AT_WARPGROUP;
    try_to_pass(warp, path);
}

static void run_commit(Warp *warp, const Inst *inst) {
    require_warpgroup(warp, inst);
    warp->matrix.committed++;
    warp->matrix.fenced = false;
    tick(warp->cluster);
    for (Warp *first = warp - warp->index % WARPGROUP, *other = first; other < first + WARPGROUP;
         other++)
        for (Path *path = other->paths; path < other->paths + other->path_count; path++)
            if (path->state == PATH_AT_WARPGROUP) try_to_pass(other, path);
}

static void run_fence(Warp *warp, const Inst *inst) {
    require_warpgroup(warp, inst);
    warp->matrix.fenced = true;
}

// ---- Decoding ----

// Takes m64nNkK, and returns N.
static int decode_shape(Decoder *decoder, Type input) {
    for (int n = 8; n <= MAX_COLUMNS; n += 8)
        if (ptx_take(decoder, formatted(&decoder->parser->scratch, "m64n%dk%d", n,
                                        DEPTH_BYTES / type_size(input))))
            return n;
    ptx_lacking(decoder, NULL);
}

static bool decode_choice(Decoder *decoder, int64_t no, int64_t yes) {
    int64_t value = (int64_t)ptx_immediate(decoder);
    if (value != no && value != yes)
        ptx_malformed(decoder, "needs %d or %d as operand %d", (int)no, (int)yes,
                      decoder->args_taken);
    return value == yes;
}

static void decode_types(Decoder *decoder) {
    Form *form = &decoder->inst->form;
    const uint32_t integers = TYPE(S8) | TYPE(U8), bytes = TYPE(E4M3) | TYPE(E5M2);
    form->type = ptx_type(decoder, TYPE(F32) | TYPE(F16) | TYPE(S32));
    form->from = ptx_type(decoder, form->type == T_S32
                                       ? integers
                                       : TYPE(F16) | bytes |
                                             (form->type == T_F32 ? TYPE(BF16) | TYPE(TF32) : 0));
    uint32_t first = 1U << form->from;
    form->op = ptx_type(decoder, first & integers ? integers : first & bytes ? bytes : first);
    ptx_flags(decoder, form->type == T_S32 ? SATFINITE : 0);
}

static void decode_wgmma(Decoder *decoder) {
    Inst *inst = decoder->inst;
    Form *form = &inst->form;
    decode_types(decoder);
    inst->offset = decode_shape(decoder, form->from);
    ptx_vector(decoder, (int)inst->offset * type_size(form->type) / 8, T_B32, true, false);
    const Arg *a = ptx_next(decoder);
    ptx_src(decoder, ptx_next(decoder), T_B64, false);
    ptx_src(decoder, ptx_next(decoder), T_PRED, false);
    if (a->kind == ARG_VECTOR) {
        if (a->items.count != A_REGISTERS) ptx_malformed(decoder, "needs 4 registers of A");
        form->mode = A_IN_REGISTERS;
        EACH (item, a->items) ptx_src(decoder, item, T_B32, false);
    } else {
        ptx_src(decoder, a, T_B64, false);
    }
    for (int i = 0; form->type != T_S32 && i < 2; i++)
        form->mode ^= decode_choice(decoder, 1, -1) ? NEGATED : 0;
    if (type_size(form->from) == 2) {
        if (a->kind != ARG_VECTOR && decode_choice(decoder, 0, 1)) form->mode |= A_TRANSPOSED;
        if (decode_choice(decoder, 0, 1)) form->mode |= B_TRANSPOSED;
    }
    ptx_use_proxy(decoder);
    ptx_together(decoder, run_wgmma);
    inst->is_wgmma = true;
}

static void decode_fence(Decoder *decoder) { ptx_together(decoder, run_fence); }
static void decode_commit(Decoder *decoder) { ptx_together(decoder, run_commit); }

static void decode_wait(Decoder *decoder) {
    ptx_use_proxy(decoder);
    decoder->inst->offset = (int64_t)ptx_immediate(decoder);
    decoder->inst->step = STEP_MATRIX_WAIT;
}

// The simulator has registers for all.
static void decode_registers(Decoder *decoder) {
    ptx_require(decoder, "inc dec");
    ptx_type(decoder, TYPE(U32));
    uint64_t count = ptx_immediate(decoder);
    if (count < 24 || count > 256 || count % 8)
        ptx_malformed(decoder, "needs a multiple of 8 from 24 to 256");
    ptx_together(decoder, require_warpgroup);
}

const Row ptx_wgmma_rows[] = {{"wgmma.mma_async.sync", 0, SIM_CLASS_MATRIX, decode_wgmma},
                              {"wgmma.fence.sync", 0, SIM_CLASS_BARRIER, decode_fence},
                              {"wgmma.commit_group.sync", 0, SIM_CLASS_BARRIER, decode_commit},
                              {"wgmma.wait_group.sync.aligned", 0, SIM_CLASS_BARRIER, decode_wait},
                              {"setmaxnreg.sync", 0, SIM_CLASS_CONTROL, decode_registers},
                              {0}};
