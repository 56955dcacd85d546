// Bindings and arrays: declarations, subscripts, and accesses that never stray.
#include "lang/kernel.h"

#include <inttypes.h>

View *whole_view(Writer *w, const Array *array, kf_dtype dtype, int rank, const Val *sizes) {
    View *view = NEW(w->arena, View);
    *view = (View){array,
                   array->name,
                   dtype,
                   .offset = k_int(w->kernel, 0),
                   .fine = k_const(w->kernel, KF_BOOL, true),
                   .rank = rank};
    for (int d = rank - 1; d >= 0; d--) {
        view->sizes[d] = sizes[d];
        view->strides[d] =
            d == rank - 1 ? k_int(w->kernel, 1) : k_mul(view->strides[d + 1], sizes[d + 1]);
    }
    return view;
}

// ---- Declarations ----

static void list_constants(Writer *w, const Syntax *syntax, kf_dtype dtype, int rank,
                           const Val *sizes, Bits **next) {
    w->source->at = syntax->place;
    if (!rank) {
        Val value = number_stored_as(w, evaluate_item(w, syntax), dtype);
        if (value->kind != I_CONST || value->type.lanes > 1)
            fail(KF_BAD_INPUT, "an element must be a scalar that is known at compile time");
        *(*next)++ = value->imm;
        return;
    }
    if (syntax->kind != SYNTAX_LIST || (Bits)syntax->parts.count != sizes[0]->imm)
        fail(KF_BAD_INPUT, "expected a list of %" PRIu64 " items", sizes[0]->imm);
    EACH (part, syntax->parts) list_constants(w, *part, dtype, rank - 1, sizes + 1, next);
}

void check_room(Writer *w, StatementKind kind, int64_t bytes) {
    const Target *target = w->kernel->target;
    w->local_bytes += kind == STATEMENT_LOCAL ? bytes : 0;
    w->constant_bytes += kind == STATEMENT_CONST ? bytes : 0;
    if (kind == STATEMENT_SHARED) {
        int64_t total = kernel_shared_offset(w->kernel, NULL) + (bytes + 15) / 16 * 16;
        if (total > target->shared_bytes)
            fail(KF_UNSUPPORTED,
                 "the shared arrays come to %" PRId64 " bytes here, but %s allows %" PRId64, total,
                 target->isa, target->shared_bytes);
    } else if (kind == STATEMENT_LOCAL && w->local_bytes > MAX_LOCAL_BYTES) {
        fail(KF_UNSUPPORTED, "local arrays may have at most %d bytes in all", MAX_LOCAL_BYTES);
    } else if (kind == STATEMENT_CONST && w->constant_bytes > MAX_CONSTANT_BYTES) {
        fail(KF_UNSUPPORTED, "constant arrays may have at most %d bytes in all",
             MAX_CONSTANT_BYTES);
    }
}

void declare_array(Writer *w, const Statement *statement) {
    enum { HUGE_LENGTH = 1 << 30 };
    int rank = statement->shape->parts.count;
    kf_dtype dtype = statement->dtype;
    if (rank > KF_MAX_RANK)
        fail(KF_UNSUPPORTED, "an array may have at most %d dimensions", KF_MAX_RANK);
    Val sizes[KF_MAX_RANK];
    int64_t length = 1;
    for (int d = 0; d < rank; d++) {
        int64_t size = evaluate_constant(w, statement->shape->parts.items[d], "an array's size");
        if (size < 1) fail(KF_BAD_INPUT, "an array's size must be positive, not %" PRId64, size);
        sizes[d] = k_int(w->kernel, size);
        length = MIN(length * MIN(size, HUGE_LENGTH), HUGE_LENGTH);
    }
    w->source->at = statement->place;
    take_steps(w, w->kernel->arrays.count / 16);
    check_room(w, statement->kind, length * dtype_size(dtype));
    Bits *values = statement->kind == STATEMENT_CONST ? NEW_ARRAY(w->arena, Bits, length) : NULL;
    if (values) list_constants(w, statement->value, dtype, rank, sizes, &(Bits *){values});
    Space space = values                                ? SPACE_CONSTANT
                  : statement->kind == STATEMENT_SHARED ? SPACE_SHARED
                                                        : SPACE_LOCAL;
    const char *name = statement->target->text;
    View *view =
        whole_view(w, k_named_array(k_array(w->kernel, space, dtype, length, values), name), dtype,
                   rank, sizes);
    view->name = name;
    if (statement->value && !values) store_view(w, view, evaluate_item(w, statement->value));
    w->source->at = statement->place;
    add_local(w, name, (Item){.view = view}, "an array");
}

// ---- Subscripts ----

Val index_within(Writer *w, const Syntax *syntax, Val index, Val size) {
    bool literal = syntax->kind == SYNTAX_INT ||
                   (syntax->kind == SYNTAX_UNARY && syntax->parts.items[0]->kind == SYNTAX_INT);
    Val natural = range_test(&w->ranges, OP_LE, k_whole(index, 0), index),
        below = range_test(&w->ranges, OP_LT, index, size);
    if (literal && k_is(natural, false))
        fail(KF_BAD_INPUT, "in a kernel an index does not count from the end: use len()");
    if (literal && k_is(below, false) && size->kind == I_CONST && size->imm)
        fail(KF_BAD_INPUT, "index %" PRIu64 " is out of range for size %" PRIu64, index->imm,
             size->imm);
    if (natural->kind == I_CONST || below->kind == I_CONST) return k_and(natural, below);
    return k_lt(k_bitcast(index, KF_U64), k_bitcast(size, KF_U64));
}

Val slice_within(Writer *w, const Syntax *slice, Val size, Val *start, Val *length) {
    Syntax *const *parts = slice->parts.items;
    if (parts[2]->kind != SYNTAX_NONE)
        FAIL_AT(w->source, parts[2]->place, "a slice has no step in a kernel");
    Val zero = k_whole(size, 0), ends[] = {zero, size};
    for (int i = 0; i < 2; i++) {
        if (parts[i]->kind == SYNTAX_NONE) continue;
        ends[i] = evaluate_integer(w, parts[i], "a slice's end");
        if (parts[i]->kind == SYNTAX_UNARY && ends[i]->kind == I_CONST)
            index_within(w, parts[i], ends[i], k_whole(size, INT64_MAX));
    }
    *start = ends[0];
    *length = range_difference(ends[1], ends[0]);
    // With a length that is known, the end can lie before the start only by wrapping round.
    bool ordered = range_of(&w->ranges, *length).lo >= 0 && range_of(&w->ranges, ends[1]).lo >= 0;
    Val fine = k_and(range_test(&w->ranges, OP_LE, zero, ends[0]),
                     range_test(&w->ranges, OP_LE, ends[1], size));
    return ordered ? fine : k_and(fine, range_test(&w->ranges, OP_LE, ends[0], ends[1]));
}

const View *subscript_view(Writer *w, const View *view, const Syntax *subscript) {
    Syntax *const *indices = subscript->parts.items + 1;
    int count = subscript->parts.count - 1, named = 0, d = 0;
    for (int i = 0; i < count; i++) named += indices[i]->kind != SYNTAX_ELLIPSIS;
    if (named > view->rank || count - named > 1)
        FAIL_AT(w->source, subscript->place,
                "too many indices: this part of '%s' has %d dimension%s", view->name, view->rank,
                view->rank == 1 ? "" : "s");
    View *part = arena_copy(w->arena, view, sizeof *view);
    part->rank = part->tile[0] = 0;
    for (int i = 0, passed = 0; d < view->rank; d++) {
        if (i < count && indices[i]->kind == SYNTAX_ELLIPSIS && passed++ == view->rank - named) i++;
        const Syntax *index =
            i < count && indices[i]->kind != SYNTAX_ELLIPSIS ? indices[i++] : NULL;
        Val start = k_int(w->kernel, 0), length = view->sizes[d];
        if (index && index->kind == SYNTAX_SLICE) {
            part->fine = k_and(part->fine, slice_within(w, index, view->sizes[d], &start, &length));
        } else if (index) {
            start = evaluate_integer(w, index, "an index");
            part->fine = k_and(part->fine, index_within(w, index, start, view->sizes[d]));
            length = NULL;
        }
        part->offset = k_add(part->offset, k_mul(start, view->strides[d]));
        if (!length) continue;
        part->sizes[part->rank] = length;
        part->strides[part->rank++] = view->strides[d];
    }
    return part;
}

// ---- Accesses ----

// Loads, or stores `value` and returns it.
static Val access_at(const View *view, Val offset, int lanes, Val value) {
    if (!value) return k_load(view->array, offset, lanes, view->fine);
    k_store(view->array, offset, value, view->fine);
    return value;
}

static Val access_each(const View *view, int lanes, Val value) {
    Kernel *kernel = view->offset->kernel;
    Val result = k_splat(k_const(kernel, view->array->dtype, 0), lanes);
    for (int i = 0; i < lanes; i++) {
        Val lane = k_int(kernel, i), offset = k_add(view->offset, k_mul(lane, view->strides[0]));
        Val element = access_at(view, offset, 1, value ? k_extract(value, lane) : NULL);
        if (!value) result = k_insert(result, lane, element);
    }
    return value ? value : result;
}

// A vector is one access where its address is known to be aligned, or turns out to be.
static Val load_or_store(Writer *w, const View *view, int lanes, Val value) {
    check_at_run_time(w, view->fine, FAULT_INDEX);
    if (lanes == 1) return access_at(view, view->offset, 1, value);
    Space space = view->array->space;
    if (!k_is(view->strides[0], 1) || view->misaligned ||
        (space != SPACE_GLOBAL && space != SPACE_SHARED))
        return access_each(view, lanes, value);
    int multiple = MIN(lanes, w->kernel->target->vector_bytes / dtype_size(view->dtype));
    if (multiple <= 1 ||
        range_of(&w->ranges, view->offset).zeros >= __builtin_ctz((unsigned)multiple))
        return access_at(view, view->offset, lanes, value);
    Val aligned = k_eq(k_and(view->offset, k_int(w->kernel, multiple - 1)), k_int(w->kernel, 0));
    if (aligned->kind == I_CONST) return access_each(view, lanes, value);
    Val branch = k_if(aligned), whole = access_at(view, view->offset, lanes, value);
    k_else(branch);
    Val each = access_each(view, lanes, value);
    k_end(branch);
    return k_merge(branch, whole, each);
}

// 0 if the view cannot be a vector.
static int lanes_in(const View *view) {
    if (!view->rank) return 1;
    Val size = view->sizes[0];
    return view->rank == 1 && size->kind == I_CONST && is_vector_width((int64_t)size->imm)
               ? (int)size->imm
               : 0;
}

Val load_view(Writer *w, const View *view) {
    if (!lanes_in(view))
        fail(
            KF_BAD_INPUT,
            "this part of '%s' is not a number: index it further, or take a slice of 2, 4, 8 or 16 "
            "elements as a vector",
            view->name);
    return k_convert(load_or_store(w, view, lanes_in(view), NULL), view->dtype);
}

void require_writable(const View *view) {
    if (!view->array->writable)
        fail(KF_BAD_INPUT, "'%s' is %s", view->name,
             view->array->values ? "constant" : "only read: declare it `mut` to store in it");
}

// A small local array is filled without a loop, so that it can lie in registers.
static void fill(Writer *w, const View *view, Val value, int64_t repeats) {
    enum { MOST_UNROLLED = 256 };
    if (lanes_in(view)) {
        load_or_store(w, view, lanes_in(view), k_splat(value, lanes_in(view)));
        return;
    }
    View row = *view;
    row.rank--;
    for (int d = 0; d < row.rank; d++) {
        row.sizes[d] = view->sizes[d + 1];
        row.strides[d] = view->strides[d + 1];
    }
    Val size = view->sizes[0], zero = k_whole(size, 0), fault = w->flow.fault;
    bool unrolled = view->array->space == SPACE_LOCAL && size->kind == I_CONST &&
                    size->imm <= (Bits)(MOST_UNROLLED / repeats);
    for (int64_t i = 0; i < (unrolled ? (int64_t)size->imm : 1); i++) {
        Val index = unrolled ? k_whole(size, i) : k_loop(zero, k_select(view->fine, size, zero), 1);
        row.offset = k_add(view->offset, k_mul(index, view->strides[0]));
        take_steps(w, 1);
        fill(w, &row, value, unrolled ? repeats * (int64_t)size->imm : repeats);
        if (!unrolled) k_end(index);
    }
    w->flow.fault = fault;
    check_at_run_time(w, view->fine, FAULT_INDEX);
}

void store_view(Writer *w, const View *view, Item item) {
    require_writable(view);
    Val value = k_convert(number_stored_as(w, item, view->dtype), view->array->dtype);
    int lanes = value->type.lanes;
    if (lanes == 1)
        fill(w, view, value, 1);
    else if (lanes == lanes_in(view))
        load_or_store(w, view, lanes, value);
    else
        fail(KF_BAD_INPUT,
             "a vector of %d lanes is stored in a slice of %d elements, such as %s[i:i + %d]",
             lanes, lanes, view->name, lanes);
}

Val atomic_view(Writer *w, const View *view, Op op, Item item) {
    kf_dtype dtype = view->dtype;
    require_writable(view);
    if (view->array->space == SPACE_LOCAL)
        fail(KF_BAD_INPUT, "'%s' is local, so no other thread sees it: update it plainly",
             view->name);
    if (dtype_size(dtype) < 4 || (is_float(dtype) && op != OP_ADD))
        fail(KF_UNSUPPORTED, "there is no atomic %s of %s: it takes i32, u32, i64%s",
             op_info[op].name, dtype_name(dtype), op == OP_ADD ? ", u64, f32 or f64" : " or u64");
    Val value = number_stored_as(w, item, dtype);
    if (value->type.lanes > 1) fail(KF_BAD_INPUT, "an atomic takes a scalar, not a vector");
    check_at_run_time(w, view->fine, FAULT_INDEX);
    Val branch = k_is(view->fine, true) ? NULL : k_if(view->fine);
    Val old = k_atomic(op, view->array, view->offset, value);
    if (branch) k_end(branch);
    return branch ? k_merge(branch, old, k_whole(old, 0)) : old;
}
