// Matrix tiles in kernels: sums that a subgroup holds between its threads, a fragment at a time.
#include "kernel/tile.h"
#include "lang/kernel.h"

#include <inttypes.h>

enum { GRAIN = 16, LONGEST_SIDE = 128, MOST_ELEMENTS = 64 * 64, MOST_UNROLLED = 128 };

static int64_t side_of(Val size, const char *what, int64_t most) {
    if (size->kind != I_CONST || !size->imm || size->imm % GRAIN || size->imm > (Bits)most)
        fail(KF_BAD_INPUT,
             "%s must be a multiple of %d up to %" PRId64 ", and known at compile time", what,
             GRAIN, most);
    return (int64_t)size->imm;
}

const View *make_tile(Writer *w, Val rows, Val columns) {
    int64_t count = side_of(rows, "a tile's rows", LONGEST_SIDE) *
                    side_of(columns, "a tile's columns", LONGEST_SIDE);
    if (count > MOST_ELEMENTS)
        fail(KF_UNSUPPORTED, "a tile may have at most %d elements", MOST_ELEMENTS);
    require_whole_subgroups(w);
    Val length = k_int(w->kernel, count / w->kernel->target->subgroup);
    check_room(w, STATEMENT_LOCAL, count / w->kernel->target->subgroup * 4);
    const Array *array = k_array(w->kernel, SPACE_LOCAL, KF_F32, (int64_t)length->imm, NULL);
    View *tile = whole_view(w, k_named_array(array, "tile"), KF_F32, 1, &length);
    store_view(w, tile, item_of(k_const(w->kernel, KF_F32, 0)));
    tile->tile[0] = (int)rows->imm;
    tile->tile[1] = (int)columns->imm;
    return tile;
}

static const View *matrix_of(Item item, const char *what) {
    if (!item.view || item.view->rank != 2 || item.view->array->space == SPACE_LOCAL)
        fail(KF_BAD_INPUT,
             "%s must have two dimensions, and be part of a binding or a shared or constant array",
             what);
    return item.view;
}

const View *transposed_view(Writer *w, Item item) {
    if (!item.view || item.view->rank != 2)
        fail(KF_BAD_INPUT, "in a kernel, transpose takes an array or a slice of two dimensions");
    View *view = arena_copy(w->arena, item.view, sizeof(View));
    for (int d = 0; d < 2; d++) {
        view->sizes[d] = item.view->sizes[!d];
        view->strides[d] = item.view->strides[!d];
    }
    return view;
}

static const View *tile_of(Item item) {
    if (!item.view || !item.view->tile[0])
        fail(KF_BAD_INPUT, "expected what tile(rows, columns) made");
    return item.view;
}

static void require_side(const View *matrix, int dim, int64_t wanted) {
    if (!k_is(matrix->sizes[dim], (Bits)wanted))
        fail(KF_BAD_INPUT, "this part of '%s' must have %" PRId64 " %s, known at compile time",
             matrix->name, wanted, dim ? "columns" : "rows");
}

static Val offset_of(const View *matrix, Val row, Val column) {
    return k_add(k_add(matrix->offset, k_mul(row, matrix->strides[0])),
                 k_mul(column, matrix->strides[1]));
}

static Val element_of(const View *matrix, Val row, Val column) {
    Val loaded = k_load(matrix->array, offset_of(matrix, row, column), 1, matrix->fine);
    return k_convert(loaded, matrix->dtype);
}

static Val counting(Writer *w, int64_t count) {
    Val loop = k_loop(k_int(w->kernel, 0), k_int(w->kernel, count), 1);
    loop->imm = count <= MOST_UNROLLED;
    return loop;
}

// Opens a loop over this thread's elements, whose fragments lie row by row.
static Val each_element(Writer *w, const View *tile, Val at[2]) {
    Fragment sums = tile_layout(w->kernel->target).sums;
    Val loop = counting(w, tile->array->length), lane = subgroup_position(w, "lane");
    Val fragment = k_shr(loop, __builtin_ctz((unsigned)sums.elements));
    Val across = k_whole(loop, tile->tile[1] / sums.columns), down = k_div(fragment, across);
    at[0] = k_scale(down, sums.rows);
    at[1] = k_scale(k_sub(fragment, k_mul(down, across)), sums.columns);
    for (int d = 0; d < 2; d++) at[d] = k_add(at[d], fragment_position(&sums, lane, loop, d));
    return loop;
}

void move_tile(Writer *w, Item held, Item place, bool stores) {
    const View *tile = tile_of(held), *matrix = matrix_of(place, "a tile's place in memory");
    for (int d = 0; d < 2; d++) require_side(matrix, d, tile->tile[d]);
    if (!is_float(matrix->dtype)) fail(KF_BAD_INPUT, "'%s' must hold floats", matrix->name);
    if (stores) require_writable(matrix);
    check_at_run_time(w, matrix->fine, FAULT_INDEX);
    Val at[2], loop = each_element(w, tile, at);
    if (stores)
        k_store(matrix->array, offset_of(matrix, at[0], at[1]),
                k_cast(k_load(tile->array, loop, 1, NULL), matrix->dtype), matrix->fine);
    else
        k_store(tile->array, loop, k_cast(element_of(matrix, at[0], at[1]), KF_F32), NULL);
    k_end(loop);
}

// ---- Products ----

static Val load_fragment(Writer *w, const View *matrix, const Fragment *fragment, Val row,
                         Val column, kf_dtype dtype) {
    Val lane = subgroup_position(w, "lane");
    Val vector = k_splat(k_const(w->kernel, dtype, 0), fragment->elements);
    for (int i = 0; i < fragment->elements; i++) {
        Val element = k_int(w->kernel, i);
        Val value = element_of(matrix, k_add(row, fragment_position(fragment, lane, element, 0)),
                               k_add(column, fragment_position(fragment, lane, element, 1)));
        vector = k_insert(vector, element, k_cast(value, dtype));
    }
    return vector;
}

// Each fragment of the second operand is loaded once, and waits in a local array.
static void by_instruction(Writer *w, const View *tile, const View *a, const View *b, Val depth,
                           kf_dtype dtype) {
    TileLayout layout = tile_layout(w->kernel->target);
    int across = tile->tile[1] / layout.sums.columns, each = layout.b.elements;
    const Array *held = k_array(w->kernel, SPACE_LOCAL, dtype, (int64_t)across * each, NULL);
    Val deep = k_loop(k_whole(depth, 0), depth, layout.a.columns), column = counting(w, across);
    k_store(k_named_array(held, "fragments"), k_scale(column, each),
            load_fragment(w, b, &layout.b, deep, k_scale(column, layout.b.columns), dtype), NULL);
    k_end(column);
    Val row = counting(w, tile->tile[0] / layout.sums.rows);
    Val left = load_fragment(w, a, &layout.a, k_scale(row, layout.a.rows), deep, dtype);
    column = counting(w, across);
    Val at = k_scale(k_add(k_scale(row, across), column), layout.sums.elements);
    Val right = k_load(held, k_scale(column, each), each, NULL);
    k_store(tile->array, at,
            k_tile_product(left, right, k_load(tile->array, at, layout.sums.elements, NULL)), NULL);
    k_end(column);
    k_end(row);
    k_end(deep);
}

static void by_elements(Writer *w, const View *tile, const View *a, const View *b, Val depth) {
    Val deep = k_loop(k_whole(depth, 0), depth, 1), at[2], loop = each_element(w, tile, at);
    Val left = k_cast(element_of(a, at[0], deep), KF_F32);
    Val right = k_cast(element_of(b, deep, at[1]), KF_F32);
    k_store(tile->array, loop, k_fma(left, right, k_load(tile->array, loop, 1, NULL)), NULL);
    k_end(loop);
    k_end(deep);
}

void multiply_into_tile(Writer *w, const Item *args) {
    const View *tile = tile_of(args[0]), *a = matrix_of(args[1], "an operand"),
               *b = matrix_of(args[2], "an operand");
    kf_dtype dtype = a->dtype;
    if (dtype != b->dtype || (dtype != KF_F16 && dtype != KF_BF16 && dtype != KF_F32))
        fail(KF_BAD_INPUT, "the operands must both be f16, bf16 or f32, not %s and %s",
             dtype_name(dtype), dtype_name(b->dtype));
    Val depth = a->sizes[1];
    require_side(a, 0, tile->tile[0]);
    require_side(b, 0, side_of(depth, "the first operand's columns", 1 << 20));
    require_side(b, 1, tile->tile[1]);
    check_at_run_time(w, k_and(a->fine, b->fine), FAULT_INDEX);
    require_whole_subgroup_here(w);
    TileLayout layout = tile_layout(w->kernel->target);
    if (layout.takes_f32) dtype = KF_F32;
    if (layout.a.elements && (dtype == KF_F32) == layout.takes_f32)
        by_instruction(w, tile, a, b, depth, dtype);
    else
        by_elements(w, tile, a, b, depth);
}
