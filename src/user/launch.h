// Launch lines, as in CUDA: `name<float><<<(n + 255) / 256, 256>>>(x, y, n)`.
#pragma once

#include "base/dtype.h"
#include "base/text.h"

enum { MAX_LAUNCH_NESTING = 100 };

typedef enum { OPERAND_INTEGER, OPERAND_REAL, OPERAND_BUFFER, OPERAND_NULL } OperandKind;

typedef struct {
    OperandKind kind;
    const char *text; // as it was written; in a scope, its name
    kf_dtype dtype;   // of a number or a buffer's elements
    int64_t integer;  // its value, or which buffer it is
    double real;
} Operand;

// What names mean.
typedef VEC(Operand) Scope;

typedef struct {
    const char *name;      // perhaps with namespaces
    const char *templates; // "<float, 4>", or ""
    uint32_t grid[3], block[3], shared_bytes;
    VEC(Operand) arguments;
} LaunchLine;

typedef VEC(LaunchLine) Launches;

// Appends the launches in `text`, which semicolons or line ends separate.
void read_launches(Arena *arena, const Scope *scope, const char *text, Launches *launches);
// One integer expression that is not negative.
int64_t read_amount(Arena *arena, const Scope *scope, const char *text);

typedef struct {
    const char *names; // as people and the demangler spell it, separated by commas
    kf_dtype dtype;
    int lanes;
} CudaType;

// A number's or a vector's type, such as "unsigned int" or "float4". NULL for any other.
const CudaType *cuda_type(const char *name);
