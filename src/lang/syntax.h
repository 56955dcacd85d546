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

// `target = value`; with `function`, `target += value` or its kin; with no target, a bare call.
typedef struct {
    Place place;
    const Syntax *target, *value;
    const char *function;
} Statement;

typedef struct {
    const char *name;
    Place place;
    kf_role role;
    kf_dtype dtype;
    const Syntax *shape;    // a list; NULL for a scalar
    const Syntax *fallback; // may be NULL
} Parameter;

typedef struct {
    const char *name;
    Place place;
    VEC(Parameter) parameters;
    VEC(Statement) body;
    const Syntax *result; // may be NULL
} Definition;

typedef struct {
    VEC(const Definition *) definitions;
    Table by_name;
} Module;

Module parse_module(Source *source);
// NULL when there is none.
const Definition *module_find(const Module *module, const char *name);
