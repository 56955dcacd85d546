// Builds kernel IR. A pure instruction is folded if it can be, made only once, and placed outside
// every loop that it does not depend on, so that what reaches a printer needs no optimiser.
//
// Scalar operands stretch to the lanes of vector ones. Ops that the target lacks are expanded.
#pragma once

#include "kernel/kernel.h"

Kernel *kernel_new(Arena *arena, const Target *target);
// An empty kernel with the parameters, arrays and threads of another, for a pass to fill.
Kernel *kernel_like(const Kernel *original, Arena *arena);
const Array *k_binding(Kernel *kernel, kf_dtype dtype, bool writable);
Val k_param(Kernel *kernel, kf_dtype dtype);
// A shared, local or constant array. Equal constant arrays are made once.
const Array *k_array(Kernel *kernel, Space space, kf_dtype dtype, int64_t length,
                     const Bits *values);
// Both give a name for readers to what has none yet, and return their argument.
Val k_named(Val value, const char *name);
const Array *k_named_array(const Array *array, const char *name);
// Adds an instruction as it is. The calls below cover the usual ones.
Val k_inst(Kernel *kernel, Inst fields);

// ---- Constants ----

Val k_const(Kernel *kernel, kf_dtype dtype, Bits bits);
Val k_int(Kernel *kernel, int64_t value); // i64
// Scalars of the dtype of `like`.
Val k_real(Val like, double value);
Val k_whole(Val like, int64_t value);
static inline bool k_is(Val value, Bits bits) {
    return value->kind == I_CONST && value->imm == bits;
}

// ---- Arithmetic: any op of base/op.h ----

Val k_op(Op op, Val a, Val b, Val c);
// An op that the target has: it is folded, but never expanded.
Val k_primitive(Op op, kf_dtype result, Val a, Val b, Val c);
// With bits_cast's meaning, for every value.
Val k_cast(Val value, kf_dtype dtype);
// A cheaper k_cast from f32 to bf16, where any NaN is quiet and has its low 16 bits clear.
Val k_cast_tame(Val value);
// The machine's own conversion, for no narrow float. A float that does not fit gives any integer.
Val k_convert(Val value, kf_dtype dtype);
Val k_bitcast(Val value, kf_dtype dtype);

static inline Val k_op1(Op op, Val a) { return k_op(op, a, NULL, NULL); }
static inline Val k_op2(Op op, Val a, Val b) { return k_op(op, a, b, NULL); }
static inline Val k_add(Val a, Val b) { return k_op2(OP_ADD, a, b); }
static inline Val k_sub(Val a, Val b) { return k_op2(OP_SUB, a, b); }
static inline Val k_mul(Val a, Val b) { return k_op2(OP_MUL, a, b); }
static inline Val k_div(Val a, Val b) { return k_op2(OP_DIV, a, b); }
static inline Val k_and(Val a, Val b) { return k_op2(OP_AND, a, b); }
static inline Val k_or(Val a, Val b) { return k_op2(OP_OR, a, b); }
static inline Val k_xor(Val a, Val b) { return k_op2(OP_XOR, a, b); }
static inline Val k_eq(Val a, Val b) { return k_op2(OP_EQ, a, b); }
static inline Val k_ne(Val a, Val b) { return k_op2(OP_NE, a, b); }
static inline Val k_lt(Val a, Val b) { return k_op2(OP_LT, a, b); }
static inline Val k_le(Val a, Val b) { return k_op2(OP_LE, a, b); }
static inline Val k_fma(Val a, Val b, Val c) { return k_op(OP_FMA, a, b, c); }
static inline Val k_select(Val c, Val a, Val b) { return k_op(OP_SELECT, c, a, b); }
static inline Val k_not(Val a) { return k_xor(a, k_whole(a, -1)); }
static inline Val k_shl(Val a, int count) { return k_op2(OP_SHL, a, k_whole(a, count)); }
static inline Val k_shr(Val a, int count) { return k_op2(OP_SHR, a, k_whole(a, count)); }
static inline Val k_offset(Val a, int64_t by) { return k_add(a, k_whole(a, by)); }
static inline Val k_scale(Val a, int64_t by) { return k_mul(a, k_whole(a, by)); }
// One instruction each, which gives b if either operand is NaN.
static inline Val k_lesser(Val a, Val b) { return k_select(k_lt(a, b), a, b); }
static inline Val k_greater(Val a, Val b) { return k_select(k_lt(b, a), a, b); }
static inline bool k_has_extremes(Val like) {
    return like->type.dtype == KF_F32 && like->kernel->target->has_extremes;
}
// Both masks; NULL stands for all lanes.
static inline Val k_both(Val a, Val b) { return a && b ? k_and(a, b) : a ? a : b; }

// ---- Vectors ----

Val k_splat(Val value, int lanes);
Val k_lanes(Kernel *kernel, kf_dtype dtype, int lanes);
Val k_extract(Val vector, Val lane);
Val k_insert(Val vector, Val lane, Val scalar);
Val k_shuffle(Val a, Val b, int lanes, const uint8_t *picks);
// `lanes` consecutive lanes from `first`; a scalar if that is one.
Val k_slice(Val vector, int first, int lanes);
Val k_reverse(Val vector);
Val k_concat(Val low, Val high);
Val k_any(Val mask);

// ---- Memory, for any dtype and any mask ----

// Consecutive elements from a scalar offset, or one element per lane of a vector of offsets.
// Lanes that `mask` leaves out hold any value; element 0 of the array must exist. A load from an
// array that is not writable is pure. It may leave loops, even empty ones, but no branch.
Val k_load(const Array *array, Val offset, int lanes, Val mask);
void k_store(const Array *array, Val offset, Val value, Val mask);
// Passes the caches by where the address is aligned. k_fence must follow before others read it.
void k_stream(const Array *array, Val offset, Val value);
void k_fence(Kernel *kernel);
void k_prefetch(const Array *array, Val offset, int cache_level);
// Hints to the compiler behind us, on a CPU. It should move no load past this point,
void k_keep_order(Kernel *kernel);
// or keep no vector in a register here, since the loop that follows needs them all.
void k_make_room(Kernel *kernel);
Val k_address(const Array *array, Val offset);

// ---- Control ----

// Opens a loop over begin <= index < end, and returns the index.
Val k_loop(Val begin, Val end, int64_t step);
Val k_loop_by(Val begin, Val end, Val step);
// A loop over an i32 from 0, to be unrolled. A local array whose offsets are all constant by then
// lies in registers.
Val k_unrolled(Kernel *kernel, int count);
// A value that starts as `first`, made outside the loop, and then is what k_yield last gave.
Val k_carry(Val loop, Val first);
void k_yield(Val carry, Val next);
// Ends the open loop after any round in which `condition`, a value of its body, is false.
void k_proceed(Val loop, Val condition);
Val k_result(Val carry);
Val k_if(Val condition);
void k_else(Val branch);
// Closes the innermost loop or branch.
void k_end(Val control);
// After k_end: the value from whichever side ran.
Val k_merge(Val branch, Val if_true, Val if_false);

// ---- GPUs ----

// As an i32.
Val k_position(Kernel *kernel, Position which);
void k_barrier(Kernel *kernel, Barrier which);
Val k_exchange(Exchange how, Val value, Val lane);
// Joins a scalar to an element by OP_ADD, OP_MIN, OP_MAX, OP_AND, OP_OR or OP_XOR, and returns what
// was there. It orders no other access.
Val k_atomic(Op op, const Array *array, Val offset, Val value);
