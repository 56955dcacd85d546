// What the parts of the PTX reader share, and what a family of instructions needs to decode its
// own. To add an instruction, give it a row in its family's table.
#pragma once

#include "sim/lex.h"
#include "sim/machine.h"

// ---- Names ----

typedef enum {
    SYMBOL_REGISTER,
    SYMBOL_REGISTERS, // %r<100>
    SYMBOL_MEMORY,    // at a fixed address
    SYMBOL_STACK,     // in the frame of a call
    SYMBOL_SHARED,
    SYMBOL_FUNCTION,
    SYMBOL_LABEL,
    SYMBOL_TARGETS,
    SYMBOL_PROTOTYPE,
    SYMBOL_LACKING, // of a kind that the simulator lacks
} SymbolKind;

typedef VEC(Token) Tokens;

typedef struct {
    SymbolKind kind;
    Type type;
    uint64_t value; // a register's number or their count, an address, an offset, or an index
    uint64_t size;
    SharedVariable *shared;
    Function *function;
    Tokens labels;
} Symbol;

typedef struct Scope {
    struct Scope *outer;
    int depth;
    Table names, ranges;
} Scope;

typedef struct {
    Token label;
    Scope *scope;
    const Inst **target;
} Jump;

// A variable in `.local`.
typedef struct {
    Extent extent;
    bool is_depot; // nvcc's, which holds all of a function's
} Local;

typedef struct {
    Module *module;
    Arena scratch;
    Lexer lexer;
    int version; // times ten
    Token target;
    int generation; // the number in the target's name
    Scope *scope;
    Table constants;
    uint32_t ranks;
    SharedVariable *reserved; // NULL until it is named
    // The function in hand. Until its end, an operand in BANK_FRAME holds a register's number.
    Function *function;
    uint32_t registers, carry;
    VEC(Jump) jumps;
    VEC(Local) locals;
    Table inlined; // by file, line and column, the Line that a report would give
    Line source, innermost;
} Parser;

// ---- declare.c ----

Symbol *ptx_define(Parser *parser, Token name, SymbolKind kind);
Symbol *ptx_find(Parser *parser, Scope *scope, Token name);
// Reads a statement that begins with a state space, if one is next.
bool ptx_variables(Parser *parser, bool external);
void ptx_parameters(Parser *parser, Extents *extents);
uint64_t ptx_number_as(Type type, Number number, int line);
uint64_t ptx_function_address(Function *function);

// ---- operand.c ----

typedef struct Arg {
    enum { ARG_NAME, ARG_NUMBER, ARG_ADDRESS, ARG_VECTOR, ARG_LIST, ARG_PAIR } kind;
    Token name;    // of length 0 in an absolute address
    Number number; // or what is added to the name
    bool negated;
    VEC(struct Arg) items; // of an address, the coordinates in a tensor
} Arg;

enum { MAX_MODIFIERS = 20, MAX_OPERANDS = 128 };

typedef struct Row Row;

typedef struct {
    Parser *parser;
    const Row *row;
    Inst *inst;
    Token mnemonic, modifiers[MAX_MODIFIERS]; // a modifier has length 0 once it is taken
    int modifier_count;
    Type types[MAX_MODIFIERS];
    int type_count, types_taken;
    VEC(Arg) args;
    int args_taken;
    bool has_args; // their syntax was sound
    Operand dst[MAX_OPERANDS], src[MAX_OPERANDS];
} Decoder;

void ptx_arguments(Decoder *decoder);
const Arg *ptx_next(Decoder *decoder);
// NULL when none is left.
const Arg *ptx_peek(const Decoder *decoder);
// With `loose`, the register may be wider than the type.
void ptx_dst(Decoder *decoder, const Arg *arg, Type type, bool loose);
void ptx_src(Decoder *decoder, const Arg *arg, Type type, bool loose);
void ptx_add_src(Decoder *decoder, Operand operand);
void ptx_add_dst(Decoder *decoder, Operand operand);
// The next argument: `count` registers in braces, which one alone may do without.
void ptx_vector(Decoder *decoder, int count, Type type, bool is_dst, bool loose);
// The next argument: `d` or `d|p`.
void ptx_dst_pair(Decoder *decoder, Type first, Type second);
// Adds the source that an address or a variable's name counts from. Returns the offset.
int64_t ptx_base(Decoder *decoder, const Arg *arg);
// The same for the next argument, which is in brackets.
int64_t ptx_address(Decoder *decoder);
int64_t ptx_address_of(Decoder *decoder, const Arg *arg);
// The symbol that an argument names, or NULL.
const Symbol *ptx_symbol(Decoder *decoder, const Arg *arg);
uint64_t ptx_immediate(Decoder *decoder);
Operand ptx_constant(Parser *parser, uint64_t bits, int size);
// Two slots for a value that comes later.
uint32_t ptx_new_constant(Module *module, uint64_t bits);
Operand ptx_register(Decoder *decoder, const Arg *arg, Type type, bool loose);

// ---- decode.c ----

#define TYPE(id) (1U << T_##id)
#define SIGNED_TYPES (TYPE(S16) | TYPE(S32) | TYPE(S64))
#define INTEGER_TYPES (SIGNED_TYPES | TYPE(U16) | TYPE(U32) | TYPE(U64))
#define BIT_TYPES (TYPE(B16) | TYPE(B32) | TYPE(B64))
#define HALF_TYPES (TYPE(F16) | TYPE(BF16) | TYPE(F16X2) | TYPE(BF16X2))
#define REAL_TYPES (TYPE(F32) | TYPE(F64))
#define WORD_TYPES (INTEGER_TYPES | BIT_TYPES | REAL_TYPES)

// Beside the flags of a Form, a row may allow a rounding mode.
enum { ROUNDS = 1 << 16 };

struct Row {
    const char *name; // the opcode, and modifiers that must be there in any order
    uint32_t types;   // those that the first type may be; 0 for any, or none
    SimClass tally;
    void (*decode)(Decoder *decoder);
    // For ptx_lanewise.
    Scalar *scalar;
    const char *operands; // destination first: t its type, w twice as wide, u u32, p a predicate
    uint32_t allowed;     // flags
    Flow flow;
};

// Each ends with an empty row.
extern const Row ptx_integer_rows[], ptx_float_rows[], ptx_compare_rows[], ptx_convert_rows[],
    ptx_move_rows[], ptx_memory_rows[], ptx_atomic_rows[], ptx_async_rows[], ptx_collective_rows[],
    ptx_matrix_rows[], ptx_barrier_rows[], ptx_control_rows[], ptx_remote_rows[],
    ptx_mbarrier_rows[], ptx_bulk_rows[], ptx_tensor_map_rows[], ptx_wgmma_rows[];

// Reads an instruction whose first token, a guard's `@` or the mnemonic, is already taken.
void ptx_instruction(Parser *parser, Token first);
// Appends an instruction with no operands.
Inst *ptx_append(Parser *parser, int line);

bool ptx_take(Decoder *decoder, const char *modifier);
// Takes one of the words, and returns its place among them, or -1.
int ptx_choose(Decoder *decoder, const char *words);
// The same where one must be there.
int ptx_require(Decoder *decoder, const char *words);
// Takes all of the words that are there.
void ptx_ignore(Decoder *decoder, const char *words);
Type ptx_type(Decoder *decoder, uint32_t allowed);
void ptx_flags(Decoder *decoder, uint32_t allowed);
Space ptx_space(Decoder *decoder);
// Takes the modifiers that order memory, and cache hints.
void ptx_ordering(Decoder *decoder);
_Noreturn void ptx_malformed(const Decoder *decoder, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void ptx_lacking(const Decoder *decoder, const char *what);
Type ptx_type_named(Token name);
Handler sim_do_nothing;

// ---- target.c ----

// Reads what follows `.target`.
void ptx_read_target(Parser *parser);
// Fails if the module's target lacks an instruction, a directive or a special register.
void ptx_check_target(const Parser *parser, Token word);

// ---- Others ----

// Decodes an instruction that its row describes in full.
void ptx_lanewise(Decoder *decoder);
// Chooses the handler for an instruction whose form and operands are in place.
void ptx_use_scalar(Decoder *decoder, Scalar *scalar, Flow flow);
// Accepts whatever modifiers and operands there are, for an instruction that changes no result.
void ptx_hint(Decoder *decoder);
// Makes the instruction one that all lanes of a warp run together.
void ptx_together(Decoder *decoder, Handler *run);
// Takes a vector's length and the type, and returns the length.
int ptx_elements(Decoder *decoder, uint32_t types);
// Takes one of add, min, max, and, or and xor. NULL if none is there.
Scalar *ptx_combiner(Decoder *decoder, Type type);
extern Scalar *const sim_integer_add, *const sim_wide_multiply_add;
extern Scalar *const sim_float_add, *const sim_float_min, *const sim_float_max;
Handler *sim_builtin(const Function *function);
bool sim_is_compare_and_swap(const Inst *inst);

// analyse.c: the passes over a function that has been read.
void ptx_rank(Parser *parser);
void ptx_classify_reads(Parser *parser);
// The registers that are `pinned` share their slots with none.
void ptx_assign_slots(Parser *parser, const bool *pinned);
// locals.c
void ptx_bound_locals(Parser *parser);
// in_flight.c: marks the instructions that name a register of some wgmma, and returns those
// registers.
bool *ptx_find_watched(Parser *parser);
