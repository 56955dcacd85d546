// Tensor-core instructions: mma, ldmatrix, stmatrix, movmatrix and wmma.
//
// Every fragment has one layout. The matrix is cut into tiles of 8 rows, numbered down the
// columns; lane l holds a run of elements from row l / 4 of each, the (l % 4)th such run. A run is
// a register's worth for A and for B, whose rows are its n, and two elements for an accumulator.
// That is the layout that PTX gives for mma. For wmma it leaves the layout open.
#include "sim/parser.h"
#include "sim/real.h"

enum { MAX_ELEMENTS = 512, MAX_ROWS = 32 };

typedef enum { ROLE_A, ROLE_B, ROLE_C } Role;

typedef struct {
    Type type;
    int rows, columns, run;
    int per_lane; // elements
} Fragment;

// Its elements row by row, as bits.
typedef struct {
    uint64_t bits[MAX_ELEMENTS];
    bool unwritten[MAX_ELEMENTS];
    uint32_t origin;
} Matrix;

static const char shape_names[] = "m8n8k4 m8n8k16 m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n16k8 "
                                  "m16n16k16 m32n8k16 m8n32k16";
static const struct {
    int m, n, k;
} shapes[] = {{8, 8, 4},   {8, 8, 16},  {16, 8, 4},   {16, 8, 8},  {16, 8, 16},
              {16, 8, 32}, {16, 16, 8}, {16, 16, 16}, {32, 8, 16}, {8, 32, 16}};

static Fragment fragment_of(int shape, Role role, Type type) {
    Fragment f = {type, role == ROLE_B ? shapes[shape].n : shapes[shape].m,
                  role == ROLE_C ? shapes[shape].n : shapes[shape].k,
                  role == ROLE_C ? 2 : MAX(4 / type_size(type), 1)};
    f.per_lane = f.rows * f.columns / LANES;
    return f;
}

static int register_count(Fragment f) { return f.per_lane * MIN(type_size(f.type), 4) / 4; }

// Where a lane's element is in the matrix, less what the lane adds.
static int element_place(Fragment f, int index) {
    int tile = index / f.run, down = f.rows / 8;
    return tile % down * 8 * f.columns + tile / down * 4 * f.run + index % f.run;
}

INLINE int lane_place(Fragment f, int lane) { return lane / 4 * f.columns + lane % 4 * f.run; }

static void read_fragment(const Warp *warp, Fragment f, const Operand *registers, Matrix *matrix) {
    int size = type_size(f.type), per_register = MAX(4 / size, 1);
    matrix->origin = 0;
    for (int i = 0; i < f.per_lane; i++) {
        Operand operand = registers[i / per_register];
        const Slot *slot = slot_of(warp, operand);
        int byte = i % per_register * size, place = element_place(f, i);
        Mask unwritten = 0;
        for (int k = byte; warp->checked && k < byte + size; k++)
            unwritten |= slot[k / 4].unwritten[k % 4];
        if (unwritten) matrix->origin = slot->origin;
        EVERY_LANE (l) {
            matrix->bits[place + lane_place(f, l)] =
                lane_value(warp, operand, (unsigned)l) >> 8 * byte;
            matrix->unwritten[place + lane_place(f, l)] = unwritten >> l & 1;
        }
    }
}

// Registers beyond those that the matrix needs repeat the first ones.
static void write_fragment(Warp *warp, Fragment f, const Operand *registers, int count,
                           const Matrix *matrix) {
    int size = type_size(f.type), per_register = MAX(4 / size, 1);
    for (int r = 0; r < count; r++) {
        Slot halves[2] = {0};
        for (int part = 0; part < per_register; part++) {
            int place = element_place(f, (r * per_register + part) % f.per_lane);
            Mask unwritten = 0;
            EVERY_LANE (l) {
                uint64_t bits = matrix->bits[place + lane_place(f, l)] & low_bits(8 * size);
                halves[0].lane[l] |= (uint32_t)bits << 8 * size * part;
                halves[1].lane[l] = (uint32_t)(bits >> 32);
                unwritten |= (Mask)matrix->unwritten[place + lane_place(f, l)] << l;
            }
            for (int k = part * size; k < (part + 1) * size; k++)
                halves[k / 4].unwritten[k % 4] = unwritten;
        }
        for (int half = 0; half <= registers[r].wide; half++) {
            halves[half].origin = matrix->origin;
            copy_slot(slot_of(warp, registers[r]) + half, &halves[half], ALL_LANES);
        }
    }
}

void sim_require_whole_warp(Warp *warp, const Inst *inst) {
    if (warp->mask != ALL_LANES)
        sim_raise(warp, inst, first_lane(warp->mask), SIM_FAULT_BARRIER,
                  "a matrix instruction needs all 32 lanes, but lane %u is gone",
                  first_lane(~warp->mask));
}

// ---- Multiplying ----

INLINE void widen_as(Type type, const Matrix *matrix, int count, double *values) {
    for (int i = 0; i < count; i++)
        values[i] = is_real(type) ? to_real(type, matrix->bits[i])
                                  : (double)(int64_t)extend(type, matrix->bits[i]);
}

// Also finds the rows that have an unwritten element.
static void read_numbers(const Warp *warp, Fragment f, const Operand *registers, Matrix *matrix,
                         double *values, bool *spoiled) {
    int count = f.rows * f.columns;
    read_fragment(warp, f, registers, matrix);
    switch (f.type) {
    case T_F16: widen_as(T_F16, matrix, count, values); break;
    case T_BF16: widen_as(T_BF16, matrix, count, values); break;
    case T_F32: widen_as(T_F32, matrix, count, values); break;
    default: widen_as(f.type, matrix, count, values);
    }
    for (int row = 0; spoiled && row < f.rows; row++)
        spoiled[row] =
            memchr(matrix->unwritten + (size_t)row * f.columns, true, (size_t)f.columns) != NULL;
}

// `mode` is the shape, `from` and `op` are the types of A and B, `round` that of C, and `offset`
// is how many registers each of A and B has, if that is more than it needs. PTX leaves the order
// and rounding of the sum open; here it is made in f64 and rounded once.
VECTORISED static void run_mma(Warp *warp, const Inst *inst) {
    Form form = inst->form;
    Fragment fa = fragment_of(form.mode, ROLE_A, form.from),
             fb = fragment_of(form.mode, ROLE_B, form.op);
    Fragment fc = fragment_of(form.mode, ROLE_C, form.round),
             fd = fragment_of(form.mode, ROLE_C, form.type);
    double a[MAX_ELEMENTS], b[MAX_ELEMENTS], c[MAX_ELEMENTS];
    bool bad_row[MAX_ROWS], bad_column[MAX_ROWS];
    Matrix matrix;
    sim_require_whole_warp(warp, inst);
    read_numbers(warp, fa, inst->src, &matrix, a, bad_row);
    uint32_t origin = matrix.origin;
    read_numbers(warp, fb, inst->src + MAX(inst->offset, register_count(fa)), &matrix, b,
                 bad_column);
    origin = MAX(origin, matrix.origin);
    read_numbers(warp, fc, inst->src + inst->src_count - register_count(fc), &matrix, c, NULL);
    matrix.origin = MAX(origin, matrix.origin);
    for (int m = 0, at = 0; m < fd.rows; m++) {
        for (int n = 0; n < fd.columns; n++, at++) {
            double sum = c[at];
            const double *row = a + (size_t)m * fa.columns, *column = b + (size_t)n * fa.columns;
            for (int k = 0; k < fa.columns; k++) sum = fma(row[k], column[k], sum);
            if (form.type == T_S32 && form.flags & SATFINITE)
                sum = MAX(MIN(sum, INT32_MAX), INT32_MIN);
            matrix.bits[at] = form.type == T_S32 ? (uint64_t)(int64_t)sum
                                                 : from_real(form.type, sum, ROUND_NEAREST, false);
            matrix.unwritten[at] |= bad_row[m] | bad_column[n];
        }
    }
    write_fragment(warp, fd, inst->dst, inst->dst_count, &matrix);
    sim_sync_lanes(warp, ALL_LANES, true);
}

#define INPUT_TYPES                                                                                \
    (TYPE(F16) | TYPE(BF16) | TYPE(TF32) | TYPE(F64) | TYPE(S8) | TYPE(U8) | TYPE(E4M3) |          \
     TYPE(E5M2))
#define SUM_TYPES (TYPE(F16) | TYPE(F32) | TYPE(F64) | TYPE(S32))

void ptx_together(Decoder *decoder, Handler *run) {
    ptx_take(decoder, "aligned");
    decoder->inst->form.flags |= ALIGNED;
    decoder->inst->step = STEP_COLLECTIVE;
    decoder->inst->run = run;
}

static void decode_fragment(Decoder *decoder, Role role, Type type, bool is_dst) {
    Fragment f = fragment_of(decoder->inst->form.mode, role, type);
    if (f.columns % (4 * f.run)) ptx_lacking(decoder, NULL);
    bool padded = *decoder->row->name == 'w' && role != ROLE_C && type == T_F16;
    ptx_vector(decoder, padded ? 8 : register_count(f), type == T_F64 ? T_B64 : T_B32, is_dst,
               false);
}

static void decode_mma(Decoder *decoder) {
    Form *form = &decoder->inst->form;
    bool is_wmma = *decoder->row->name == 'w';
    if (is_wmma) ptx_ignore(decoder, "row col"); // Loading has seen to them.
    form->mode = (uint16_t)ptx_require(decoder, shape_names);
    form->type = ptx_type(decoder, SUM_TYPES);
    bool implied = is_wmma && decoder->type_count == 2;
    form->from = implied ? T_F16 : ptx_type(decoder, INPUT_TYPES);
    form->op = implied ? T_F16 : ptx_type(decoder, INPUT_TYPES);
    form->round = ptx_type(decoder, SUM_TYPES);
    for (int i = 0; i < decoder->type_count; i++)
        if (is_real(decoder->types[i]) != is_real(form->type)) ptx_lacking(decoder, NULL);
    ptx_flags(decoder, form->type == T_S32 ? SATFINITE : 0);
    ptx_take(decoder, "rn");
    if (is_wmma && form->from == T_F16) decoder->inst->offset = 8;
    decode_fragment(decoder, ROLE_C, form->type, true);
    decode_fragment(decoder, ROLE_A, form->from, false);
    decode_fragment(decoder, ROLE_B, form->op, false);
    decode_fragment(decoder, ROLE_C, form->round, false);
    ptx_together(decoder, run_mma);
}

// ---- Moving ----
//
// A matrix lies in memory as lines, which are its rows unless it is TRANSPOSED. Lanes move
// the lines in pieces of up to 16 bytes.

typedef struct {
    Fragment fragment;
    bool transposed;
    int line, piece; // in elements
} Storage;

static Storage storage_of(Fragment f, bool transposed) {
    int line = transposed ? f.rows : f.columns;
    return (Storage){f, transposed, line, MIN(line, 16 / type_size(f.type))};
}

// Copies the piece of that number between the matrix and a lane's words.
static void move_piece(const Storage *s, int number, Matrix *matrix, Slot *words, int lane,
                       bool loads) {
    int size = type_size(s->fragment.type), line = number * s->piece / s->line,
        along = number * s->piece % s->line;
    uint8_t bytes[MAX_ACCESS] = {0};
    Mask unwritten = loads ? unwritten_in(words, s->piece * size) & lane_bit[lane] : 0;
    if (loads) put_bytes(bytes, words, (unsigned)lane, (uint32_t)(s->piece * size));
    if (unwritten) matrix->origin = sim_origin_in(words, s->piece * size, unwritten);
    for (int i = 0, byte = 0; i < s->piece; i++, byte += size) {
        int at =
            s->transposed ? (along + i) * s->fragment.columns + line : line * s->line + along + i;
        if (loads) {
            memcpy(&matrix->bits[at], bytes + byte, 8); // What lies above the element is ignored.
            matrix->unwritten[at] = false;
        } else {
            memcpy(bytes + byte, &matrix->bits[at], 8);
        }
        for (int k = byte; (loads ? unwritten : matrix->unwritten[at]) && k < byte + size; k++) {
            if (loads)
                matrix->unwritten[at] |= words[k / 4].unwritten[k % 4] >> lane & 1;
            else
                words[k / 4].unwritten[k % 4] |= lane_bit[lane],
                    words[k / 4].origin = matrix->origin;
        }
    }
    for (size_t i = 0; !loads && i < 4; i++) memcpy(&words[i].lane[lane], bytes + 4 * i, 4);
}

static const Fragment tile_8x8 = {T_B16, 8, 8, 2, 2};

// Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
static void run_tiles(Warp *warp, const Inst *inst) {
    bool loads = inst->dst_count;
    int count = loads ? inst->dst_count : inst->src_count - 1;
    Storage storage = storage_of(tile_8x8, inst->form.flags & TRANSPOSED);
    Request request = {inst, (Mask)low_bits(8 * count), 16, inst->space};
    Slot words[4] = {0};
    Matrix matrix;
    matrix.origin = 0;
    sim_require_whole_warp(warp, inst);
    sim_request(warp, &request, inst->src[0], inst->offset);
    sim_sync_lanes(warp, ALL_LANES, false);
    if (loads) sim_load(warp, &request, words);
    for (int i = 0; i < count; i++) {
        if (!loads) read_fragment(warp, tile_8x8, &inst->src[1 + i], &matrix);
        for (int row = 0; row < 8; row++)
            move_piece(&storage, row, &matrix, words, 8 * i + row, loads);
        if (loads) write_fragment(warp, tile_8x8, &inst->dst[i], 1, &matrix);
    }
    if (!loads) sim_store(warp, &request, words, 0);
    sim_sync_lanes(warp, ALL_LANES, false);
}

static void decode_tiles(Decoder *decoder) {
    Inst *inst = decoder->inst;
    bool loads = *decoder->row->name == 'l';
    inst->space = ptx_space(decoder);
    if (ptx_take(decoder, "trans")) inst->form.flags = TRANSPOSED;
    int count = 1 << ptx_require(decoder, "x1 x2 x4");
    ptx_type(decoder, TYPE(B16));
    if (loads) ptx_vector(decoder, count, T_B32, true, false);
    inst->offset = ptx_address(decoder);
    if (!loads) ptx_vector(decoder, count, T_B32, false, false);
    ptx_together(decoder, run_tiles);
}

static void run_transpose(Warp *warp, const Inst *inst) {
    Matrix from, to;
    sim_require_whole_warp(warp, inst);
    read_fragment(warp, tile_8x8, inst->src, &from);
    for (int i = 0; i < 64; i++) {
        to.bits[i] = from.bits[i % 8 * 8 + i / 8];
        to.unwritten[i] = from.unwritten[i % 8 * 8 + i / 8];
    }
    to.origin = from.origin;
    write_fragment(warp, tile_8x8, inst->dst, 1, &to);
}

static void decode_transpose(Decoder *decoder) {
    ptx_type(decoder, TYPE(B16));
    ptx_vector(decoder, 1, T_B32, true, false);
    ptx_vector(decoder, 1, T_B32, false, false);
    ptx_together(decoder, run_transpose);
}

// `op` is the role. The last source is the stride between lines, in elements.
static void run_wmma_move(Warp *warp, const Inst *inst) {
    bool loads = inst->dst_count;
    Fragment f = fragment_of(inst->form.mode, inst->form.op, inst->form.type);
    Storage storage = storage_of(f, inst->form.flags & TRANSPOSED);
    int size = type_size(f.type), pieces = f.rows * f.columns / storage.piece;
    Operand stride = inst->src[inst->src_count - 1];
    Matrix matrix;
    matrix.origin = 0;
    sim_require_whole_warp(warp, inst);
    if (warp->checked) sim_require_written(warp, inst, stride, ALL_LANES, "an address");
    if (!loads) read_fragment(warp, f, inst->src + 1, &matrix);
    sim_sync_lanes(warp, ALL_LANES, false);
    for (int first = 0; first < pieces; first += LANES) {
        Request request;
        Slot words[4] = {0};
        begin_request(warp, &request, inst, storage.piece * size);
        request.mask = (Mask)low_bits(pieces - first);
        EACH_LANE (l, request.mask) {
            uint64_t element = (uint64_t)(first + l) * storage.piece;
            uint64_t address =
                ((uint64_t)request.high[l] << 32 | request.low[l]) +
                (element / storage.line * lane_value(warp, stride, l) + element % storage.line) *
                    size;
            request.low[l] = (uint32_t)address;
            request.high[l] = (uint32_t)(address >> 32);
        }
        if (loads) sim_load(warp, &request, words);
        EACH_LANE (l, request.mask)
            move_piece(&storage, first + (int)l, &matrix, words, (int)l, loads);
        if (!loads) sim_store(warp, &request, words, 0);
    }
    if (loads) write_fragment(warp, f, inst->dst, inst->dst_count, &matrix);
    sim_sync_lanes(warp, ALL_LANES, false);
}

static void decode_wmma_move(Decoder *decoder) {
    Inst *inst = decoder->inst;
    Form *form = &inst->form;
    bool loads = strstr(decoder->row->name, "load") != NULL;
    Role role = loads ? (Role)ptx_require(decoder, "a b c") : ROLE_C;
    inst->space = ptx_space(decoder);
    if (ptx_require(decoder, "row col") != (role == ROLE_B)) form->flags = TRANSPOSED;
    form->op = (uint8_t)role;
    form->mode = (uint16_t)ptx_require(decoder, shape_names);
    form->type = ptx_type(decoder, role == ROLE_C ? SUM_TYPES : INPUT_TYPES);
    if (loads) decode_fragment(decoder, role, form->type, true);
    inst->offset = ptx_address(decoder);
    if (!loads) decode_fragment(decoder, role, form->type, false);
    Storage storage =
        storage_of(fragment_of(form->mode, role, form->type), form->flags & TRANSPOSED);
    if (ptx_peek(decoder))
        ptx_src(decoder, ptx_next(decoder), T_U32, false);
    else
        ptx_add_src(decoder, ptx_constant(decoder->parser, (uint64_t)storage.line, 4));
    ptx_together(decoder, run_wmma_move);
}

const Row ptx_matrix_rows[] = {{"mma.sync.row.col", 0, SIM_CLASS_MATRIX, decode_mma},
                               {"wmma.mma.sync", 0, SIM_CLASS_MATRIX, decode_mma},
                               {"wmma.load.sync", 0, SIM_CLASS_MEMORY, decode_wmma_move},
                               {"wmma.store.d.sync", 0, SIM_CLASS_MEMORY, decode_wmma_move},
                               {"ldmatrix.sync.m8n8", 0, SIM_CLASS_MEMORY, decode_tiles},
                               {"stmatrix.sync.m8n8", 0, SIM_CLASS_MEMORY, decode_tiles},
                               {"movmatrix.sync.m8n8.trans", 0, SIM_CLASS_WARP, decode_transpose},
                               {0}};
