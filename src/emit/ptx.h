// What the parts of the PTX printer share.
//
// Each lane of a value is a register or a literal. Registers are untyped: a predicate for bool, and
// 16, 32 or 64 bits for the rest. An 8-bit value lies in the low half of 16, with any bits above.
#pragma once

#include "emit/emit.h"

typedef const char *Operand;

enum { REGISTER_CLASSES = 4 };

typedef struct {
    Text *text;
    Arena *arena;
    const Kernel *kernel;
    Operand **values;   // by value id, then by lane
    Operand *bases;     // by array id: its address
    Operand **promoted; // by array id, then by element: the registers that stand for it, or NULL
    bool *read;         // by array id: whether anything but a store reaches it
    int registers[REGISTER_CLASSES], labels;
} Asm;

#define PTX(p, format, ...) text_printf((p)->text, "    " format ";\n", __VA_ARGS__)

// ---- ptx_op.c ----

extern const char asm_letters[]; // that the names of each class of register start with
Operand asm_register(Asm *p, kf_dtype dtype);
// The type that moves a whole register: "pred", "b16", "b32" or "b64".
const char *asm_bits(kf_dtype dtype);
// The type that arithmetic uses.
const char *asm_type(kf_dtype dtype);
Operand asm_literal(Asm *p, kf_dtype dtype, Bits bits);
Operand asm_copy(Asm *p, kf_dtype dtype, Operand from);
// A register, for where a literal may not stand.
Operand asm_held(Asm *p, kf_dtype dtype, Operand operand);
Operand *asm_lanes(const Asm *p, Val value);
// Makes room for the lanes of a value, which the caller fills.
Operand *asm_define(Asm *p, Val value);
void asm_op(Asm *p, Val inst);
void asm_vector(Asm *p, Val inst);

// ---- ptx_memory.c ----

// Declares the arrays that are not bindings in `head`, and takes their addresses.
void asm_arrays(Asm *p, Text *head);
void asm_access(Asm *p, Val inst);
void asm_native(Asm *p, Val inst);
