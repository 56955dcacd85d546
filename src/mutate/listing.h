// PTX as lists of instructions that know their place in the text, and what their results are for.
#pragma once

#include "base/table.h"
#include "mutate/mutate.h"
#include "sim/sim.h"

// What an integer ends up in. Of several uses, the last here counts.
typedef enum { USE_NONE, USE_DATA, USE_BOUND, USE_ADDRESS } Use;

typedef struct {
    size_t start, end;  // with its guard and its semicolon
    const char *guard;  // "@!%p1 ", or ""
    const char *opcode; // "fma.rn.f32"
    const char *name;   // "fma"
    const char *type;   // "f32": the last modifier that is a type, or ""
    VEC(const char *) operands;
    Use use; // of its result
    SimPlace place;
} Statement;

typedef struct {
    const char *name;
    int bits;
    bool is_float, is_pointer;
} Parameter;

typedef struct {
    VEC(Parameter) parameters;
    VEC(Statement) statements;
    Table labels;  // to the number of the statement that follows
    Table writers; // from a register to the last Statement that writes it
} Routine;

typedef VEC(Routine) Routines;

// The functions that `kernels` can reach. Fails if the simulator cannot load the text.
Routines read_routines(Arena *arena, const char *ptx, Names kernels);

// Whether its name is one of `names`, which spaces separate.
bool statement_is(const Statement *statement, const char *names);
bool has_modifier(const Statement *statement, const char *modifiers);
bool type_is_float(const char *type);
// 32 for "f32" and for "f16x2"; 0 for "pred" and "".
int type_bits(const char *type);
// The parameter that a statement loads, or that a register holds unchanged. NULL if there is none.
const Parameter *parameter_loaded(const Routine *routine, const Statement *statement);
const Parameter *parameter_held(const Routine *routine, const char *operand);
