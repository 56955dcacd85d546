// Tensor maps: how the driver and a kernel make one, and the box that a copy takes by it.
#include "sim/driver.h"
#include "sim/proxy.h"

enum { MAX_RANK = 5, MAX_BOX = 256, MAX_STEP = 8, MAP_ALIGNMENT = 64, BOX_ALIGNMENT = 128 };

// The layout is the simulator's own. A kernel starts from zeros and replaces what it needs.
typedef struct {
    uint64_t address, strides[MAX_RANK - 1];
    uint32_t sizes[MAX_RANK]; // 0 for 2^32
    uint32_t box[MAX_RANK], steps[MAX_RANK];
    uint32_t last_axis, type, interleave, swizzle, fills_with_nan, atomicity, unused;
} TensorMap;

_Static_assert(sizeof(TensorMap) == sizeof(CuTensorMap), "a tensor map has 128 bytes");

// By PTX's numbers, which are not quite the driver's.
static const Type element_types[] = {T_U8,  T_U16, T_U32, T_S32,  T_U64,  T_S64, T_F16,
                                     T_F32, T_F32, T_F64, T_BF16, T_TF32, T_TF32};

static uint32_t row_bytes(const TensorMap *map) {
    return map->box[0] * (uint32_t)type_size(element_types[map->type]);
}

// What is wrong with a map, or NULL.
static const char *flaw_of(const TensorMap *map) {
    if (map->type >= COUNT_OF(element_types) || map->interleave || map->swizzle > 3 ||
        map->atomicity)
        fail(KF_UNSUPPORTED, "the simulator lacks tensor maps with sub-byte elements, interleaving "
                             "or wide swizzle atoms");
    if (map->last_axis >= MAX_RANK) return "its rank is not from 1 to 5";
    if (map->address % PIECE) return "its address is no multiple of 16";
    for (uint32_t axis = 0; axis <= map->last_axis; axis++) {
        if (map->box[axis] - 1 >= MAX_BOX) return "a size of its box is not from 1 to 256";
        if (map->steps[axis] - 1 >= MAX_STEP) return "an element stride is not from 1 to 8";
        if (axis && (map->strides[axis - 1] % PIECE || map->strides[axis - 1] >> 40))
            return "a stride is no multiple of 16 below 2^40";
    }
    uint32_t span = PIECE << map->swizzle;
    if (row_bytes(map) % PIECE) return "a row of its box is no multiple of 16 bytes";
    if (map->swizzle && row_bytes(map) > span) return "a row of its box is longer than its swizzle";
    if (map->fills_with_nan && !is_real(element_types[map->type]))
        return "it fills integers with NaN";
    if (row_bytes(map) < span)
        fail(KF_UNSUPPORTED, "the simulator lacks boxes whose rows are shorter than their swizzle");
    return NULL;
}

// ---- The driver's call ----

typedef struct {
    TensorMap map;
    const uint64_t *sizes, *strides;
    const uint32_t *box, *steps;
} Encoding;

static void encode(DriverCall *call) {
    Encoding *given = call->handle;
    TensorMap *map = &given->map;
    const char *flaw =
        (uintptr_t)sim_given(call->out) % MAP_ALIGNMENT ? "it is not aligned to 64 bytes" : NULL;
    if (call->context->chip.generation < 90)
        fail(KF_UNSUPPORTED, "tensor maps need sm_90 or later");
    for (uint32_t axis = 0; map->last_axis < MAX_RANK && axis <= map->last_axis; axis++) {
        uint64_t size = ((const uint64_t *)sim_given(given->sizes))[axis];
        if ((size - 1) >> 32) flaw = "a size is not from 1 to 2^32";
        map->sizes[axis] = (uint32_t)size;
        map->box[axis] = ((const uint32_t *)sim_given(given->box))[axis];
        map->steps[axis] = ((const uint32_t *)sim_given(given->steps))[axis];
        if (axis) map->strides[axis - 1] = ((const uint64_t *)sim_given(given->strides))[axis - 1];
    }
    if (!flaw) flaw = flaw_of(map);
    if (flaw) fail(KF_BAD_INPUT, "a tensor map is invalid: %s", flaw);
    memcpy(call->out, map, sizeof *map);
}

CuResult sim_tensor_map_encode(CuTensorMap *out, CuTensorType type, uint32_t rank,
                               CuPointer address, const uint64_t *sizes, const uint64_t *strides,
                               const uint32_t *box, const uint32_t *steps, int interleave,
                               CuSwizzle swizzle, int promotion, int fills_with_nan) {
    (void)promotion;
    uint32_t number = type == CU_TENSOR_F32_FTZ
                          ? CU_TENSOR_F64
                          : type + (type == CU_TENSOR_F64 || type == CU_TENSOR_BF16);
    Encoding given = {{address, .last_axis = rank - 1, number, (uint32_t)interleave, swizzle,
                       (uint32_t)fills_with_nan},
                      sizes,
                      strides,
                      box,
                      steps};
    return sim_in_context(encode, (DriverCall){.out = out, .handle = &given});
}

// ---- A copy's box ----

static TensorMap read_map(const Transfer *t, uint64_t address) {
    Warp *warp = t->warp;
    if (address % MAP_ALIGNMENT)
        sim_raise(warp, t->inst, t->lane, SIM_FAULT_MISALIGNED,
                  "a tensor map is not aligned to 64 bytes");
    Request request = {t->inst, ALL_LANES, 4, SPACE_GLOBAL};
    EVERY_LANE (l)
        request.low[l] = (uint32_t)(address + 4ULL * l),
        request.high[l] = (uint32_t)((address + 4ULL * l) >> 32);
    Slot words = {0};
    sim_load_uncounted(warp, &request, &words);
    if (unwritten_in(&words, 4))
        sim_fault_unwritten(warp, t->inst, t->lane, words.origin, "a tensor map");
    TensorMap map;
    memcpy(&map, words.lane, sizeof map);
    const char *flaw = flaw_of(&map);
    if (!flaw && map.last_axis + 1 != t->inst->form.from)
        flaw = "its rank is not the instruction's";
    if (flaw)
        sim_raise(warp, t->inst, t->lane, SIM_FAULT_ASYNC_COPY, "a tensor map is invalid: %s",
                  flaw);
    return map;
}

static int64_t size_of(const TensorMap *map, uint32_t axis) {
    return (int64_t)(map->sizes[axis] - 1) + 1;
}

static uint32_t taken_along(const TensorMap *map, uint32_t axis) {
    return (map->box[axis] + map->steps[axis] - 1) / map->steps[axis];
}

// The rows of a box lie one after another in shared memory.
static void transfer_row(Transfer *t, const TensorMap *map, const int64_t *corner, uint32_t near,
                         uint64_t row) {
    uint64_t far = map->address;
    bool inside = true;
    for (uint32_t axis = 1; axis <= map->last_axis; row /= taken_along(map, axis++)) {
        int64_t at = corner[axis] + (int64_t)(row % taken_along(map, axis) * map->steps[axis]);
        inside &= at >= 0 && at < size_of(map, axis);
        far += (uint64_t)at * map->strides[axis - 1];
    }
    int64_t size = type_size(t->type), at = corner[0] * size, end = size_of(map, 0) * size;
    for (uint32_t done = 0; done < row_bytes(map); done += PIECE, at += PIECE) {
        uint32_t length = inside && at >= 0 && at < end ? (uint32_t)MIN(end - at, PIECE) : 0;
        sim_transfer(t, swizzled(near + done, PIECE << map->swizzle, 0), far + (uint64_t)at,
                     length);
    }
}

void sim_transfer_box(Transfer *t, uint32_t near, uint64_t address) {
    enum { NAN_OF_ANY_TYPE = 0x7ff77ff7 };
    Warp *warp = t->warp;
    const Inst *inst = t->inst;
    TensorMap map = read_map(t, address);
    bool stores = inst->form.mode == BULK_STORE;
    t->type = element_types[map.type];
    if (stores && t->type == T_TF32) t->type = T_F32;
    t->fill = map.fills_with_nan ? NAN_OF_ANY_TYPE : 0;
    int64_t corner[MAX_RANK] = {0};
    uint64_t rows = 1;
    for (uint32_t axis = 0; axis <= map.last_axis; axis++) {
        corner[axis] = (int32_t)lane_value(warp, inst->src[BULK_BOX + axis], t->lane);
        if (axis) rows *= taken_along(&map, axis);
        if (stores && corner[axis] < 0)
            sim_raise(warp, inst, t->lane, SIM_FAULT_OUT_OF_BOUNDS,
                      "a box is stored at the negative coordinate %lld", (long long)corner[axis]);
    }
    if (near % BOX_ALIGNMENT || corner[0] * type_size(t->type) % PIECE)
        sim_raise(warp, inst, t->lane, SIM_FAULT_MISALIGNED, "a box must start at a multiple of %s",
                  near % BOX_ALIGNMENT ? "128 bytes in shared memory" : "16 bytes in its tensor");
    sim_begin_transfer(t, (uint32_t)(rows * row_bytes(&map)));
    for (uint64_t row = 0; row < rows; row++, near += row_bytes(&map))
        transfer_row(t, &map, corner, near, row);
}

// ---- Making one in a kernel ----

#define FOR_EACH_FIELD(X) /* PTX's name, field, how many */                                        \
    X("global_address", address, 0)                                                                \
    X("global_stride", strides, MAX_RANK - 1)                                                      \
    X("global_dim", sizes, MAX_RANK)                                                               \
    X("box_dim", box, MAX_RANK)                                                                    \
    X("element_stride", steps, MAX_RANK)                                                           \
    X("rank", last_axis, 0)                                                                        \
    X("elemtype", type, 0)                                                                         \
    X("interleave_layout", interleave, 0)                                                          \
    X("swizzle_mode", swizzle, 0)                                                                  \
    X("fill_mode", fills_with_nan, 0)                                                              \
    X("swizzle_atomicity", atomicity, 0)
#define AS_FIELD_NAME(name, field, count) name " "
#define AS_FIELD(name, field, count) {offsetof(TensorMap, field), count},

static void run_replace(Warp *warp, const Inst *inst) {
    Request request;
    begin_request(warp, &request, inst, type_size(inst->form.type));
    sim_store(warp, &request, slot_of(warp, inst->src[1]), 0);
}

static void decode_replace(Decoder *decoder) {
    static const struct {
        size_t offset;
        uint64_t count;
    } fields[] = {FOR_EACH_FIELD(AS_FIELD)};
    Inst *inst = decoder->inst;
    int field = ptx_require(decoder, FOR_EACH_FIELD(AS_FIELD_NAME));
    bool is_wide = fields[field].offset < offsetof(TensorMap, sizes);
    Type type = inst->form.type = ptx_type(decoder, is_wide ? TYPE(B64) : TYPE(B32));
    inst->space = ptx_space(decoder);
    uint64_t start = (uint64_t)ptx_address(decoder),
             index = fields[field].count ? ptx_immediate(decoder) : 0;
    if (index && index >= fields[field].count)
        ptx_malformed(decoder, "has no dimension %llu", (unsigned long long)index);
    inst->offset = (int64_t)(start + fields[field].offset + index * (uint64_t)type_size(type));
    ptx_src(decoder, ptx_next(decoder), type, false);
    inst->run = run_replace;
}

// Each lane copies a word.
static void run_publish(Warp *warp, const Inst *inst) {
    Request from = {inst, ALL_LANES, 4, SPACE_SHARED}, to = {inst, ALL_LANES, 4, SPACE_GLOBAL};
    Slot words = {0};
    sim_require_whole_warp(warp, inst);
    sim_request(warp, &to, inst->src[0], (int64_t)lane_value(warp, inst->src[1], 0));
    sim_request(warp, &from, inst->src[2], (int64_t)lane_value(warp, inst->src[3], 0));
    EVERY_LANE (l) from.low[l] += 4 * (uint32_t)l, to.low[l] += 4 * (uint32_t)l;
    sim_sync_lanes(warp, ALL_LANES, false);
    sim_load(warp, &from, &words);
    sim_store(warp, &to, &words, 0);
    sim_sync_lanes(warp, ALL_LANES, false);
    sim_publish(warp, inst->reach);
}

static void decode_publish(Decoder *decoder) {
    Inst *inst = decoder->inst;
    inst->space = SPACE_GLOBAL;
    ptx_ordering(decoder);
    inst->form.flags = 0;
    for (int i = 0; i < 2; i++) ptx_address_source(decoder, ptx_next(decoder));
    if (ptx_immediate(decoder) != sizeof(TensorMap)) ptx_malformed(decoder, "copies 128 bytes");
    ptx_together(decoder, run_publish);
}

const Row ptx_tensor_map_rows[] = {
    {"tensormap.replace.tile.b1024", 0, SIM_CLASS_MEMORY, decode_replace},
    {"tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.sync", 0, SIM_CLASS_MEMORY,
     decode_publish},
    {0}};
