// The syntax tree of a `.kf` file.
#pragma once

#include "base/table.h"
#include "lang/source.h"

typedef enum {
    SYNTAX_NONE,
    SYNTAX_BOOL,      // `integer`
    SYNTAX_INT,       // `integer`
    SYNTAX_FLOAT,     // `real`
    SYNTAX_STRING,    // `text`
    SYNTAX_NAME,      // `text`
    SYNTAX_LIST,      // [parts] or (parts)
    SYNTAX_UNARY,     // the library function `text` of parts[0]; NULL for a plus sign
    SYNTAX_BINARY,    // the library function `text` of parts[0] and parts[1]
    SYNTAX_CALL,      // text(parts)
    SYNTAX_METHOD,    // parts[0].text(the other parts)
    SYNTAX_ATTRIBUTE, // parts[0].text
    SYNTAX_SUBSCRIPT, // parts[0][the other parts]
    SYNTAX_SLICE,     // parts[0]:parts[1]:parts[2], in a subscript
    SYNTAX_ELLIPSIS,  // in a subscript
    // In kernels only:
    SYNTAX_NOT,
    SYNTAX_AND,
    SYNTAX_OR,
    SYNTAX_CHOICE, // parts[0] if parts[1] else parts[2]
} SyntaxKind;

typedef struct Syntax {
    SyntaxKind kind;
    Place place;
    const char *text;
    const char *keyword; // set on a keyword argument
    union {
        int64_t integer;
        double real;
    };
    VEC(struct Syntax *) parts;
} Syntax;

typedef enum {
    // `target = value`; with `function`, `target += value` or its kin; with no target, a bare call
    STATEMENT_PLAIN,
    // In kernels only:
    STATEMENT_SHARED, // `target: dtype[shape] = value`, where the value may be missing
    STATEMENT_LOCAL,
    STATEMENT_CONST, // ... or the dtype and the shape may
    STATEMENT_IF,    // `if value { body } else { orelse }`
    STATEMENT_FOR,   // `for target in value { body }`
    STATEMENT_WHILE,
    STATEMENT_CONTINUE,
    STATEMENT_BREAK,
    STATEMENT_RETURN,
} StatementKind;

typedef VEC(struct Statement) Statements;

typedef struct Statement {
    Place place;
    StatementKind kind;
    const Syntax *target, *value, *shape;
    const char *function;
    kf_dtype dtype;
    Statements body, orelse;
} Statement;

typedef struct {
    const char *name;
    Place place;
    kf_role role;
    kf_dtype dtype;
    const Syntax *shape;    // a list; NULL for a scalar
    const Syntax *fallback; // may be NULL
    // In kernels only:
    bool is_const;
    bool is_flat; // `[...]`: any shape, seen as one dimension. Its `shape` is empty
} Parameter;

typedef struct {
    const char *name;
    Place place;
    VEC(Parameter) parameters;
    Statements body;
    const Syntax *result; // may be NULL
    // Of a kernel:
    VEC(Parameter) outputs;         // a `fallback` is what one holds at the start
    const Syntax *blocks, *threads; // calls; NULL for a function
} Definition;

typedef struct {
    VEC(const Definition *) definitions;
    Table by_name;
} Module;

Module parse_module(Source *source);
// NULL when there is none.
const Definition *module_find(const Module *module, const char *name);
