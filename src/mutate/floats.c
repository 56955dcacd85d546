// Faults in floating-point formulas and in their constants.
#include "mutate/site.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FIRST "mov.b$B $0, $1"
#define SECOND "mov.b$B $0, $2"

static const Operator operators[] = {
    {"add", FAMILY_ARITHMETIC, "`-` for `+`", "sub$m $0, $1, $2"},
    {"sub", FAMILY_ARITHMETIC, "`+` for `-`", "add$m $0, $1, $2"},
    {"mul", FAMILY_ARITHMETIC, "`+` for `*`", "add$m $0, $1, $2"},
    {"div", FAMILY_ARITHMETIC, "`*` for `/`", "mul.$t $0, $1, $2"},
    {"sub div copysign", FAMILY_ARITHMETIC, "the operands are swapped", "$o $0, $2, $1"},
    {"fma mad", FAMILY_ARITHMETIC, "the product is subtracted", "neg.$t $T, $1; $o $0, $T, $2, $3"},
    {"sqrt", FAMILY_ARITHMETIC, "rsqrt for sqrt", "rsqrt.approx.$t $0, $1"},
    {"rsqrt", FAMILY_ARITHMETIC, "sqrt for rsqrt", "sqrt.rn.$t $0, $1"},
    {"sin", FAMILY_ARITHMETIC, "cos for sin", "cos$m $0, $1"},
    {"cos", FAMILY_ARITHMETIC, "sin for cos", "sin$m $0, $1"},
    {"add sub mul div min max", FAMILY_SEMANTIC, "the second operand is left out", FIRST},
    {"add mul min max copysign", FAMILY_SEMANTIC, "the first operand is left out", SECOND},
    {"fma mad", FAMILY_SEMANTIC, "the product is left out", "mov.b$B $0, $3"},
    {"fma mad", FAMILY_SEMANTIC, "`=` for `+=`", "mul.$t $0, $1, $2"},
    {"abs neg sqrt rsqrt rcp ex2 lg2 tanh", FAMILY_SEMANTIC, "the function is left out", FIRST},
    {"min", FAMILY_SEMANTIC, "max for min", "max$m $0, $1, $2"},
    {"max", FAMILY_SEMANTIC, "min for max", "min$m $0, $1, $2"},
};

static const Operator f32_operators[] = {
    {"div", FAMILY_SEMANTIC, "1e-6 is added to the divisor",
     "add.f32 kf_w, $2, 0f358637BD; $o $0, $1, kf_w"},
    {"sqrt rsqrt rcp lg2", FAMILY_SEMANTIC, "1e-6 is added to the argument",
     "add.f32 kf_w, $1, 0f358637BD; $o $0, kf_w"},
};

// ---- Constants ----

typedef struct {
    const Site *site;
    int operand;
    kf_dtype dtype;
    double value;
} Constant;

// nvcc moves a float that it only stores as an integer. Its bits give it away.
static bool is_float_in_disguise(const Statement *at, int64_t bits) {
    double value = fabs(bits_to_double(KF_F32, (uint32_t)bits));
    return statement_is(at, "mov selp") && type_bits(at->type) == 32 && at->use == USE_DATA &&
           (!bits || isinf(value) || (value > 1e-9 && value < 1e9));
}

bool float_constant(const Site *site, int which, kf_dtype *dtype, double *value) {
    const char *operand = operand_of(site, which);
    int64_t bits;
    *dtype = strncasecmp(operand, "0d", 2) ? KF_F32 : KF_F64;
    if (*dtype == KF_F64 || !strncasecmp(operand, "0f", 2))
        bits = (int64_t)strtoull(operand + 2, NULL, 16);
    else if (!integer_constant(operand, &bits) || !is_float_in_disguise(site->at, bits))
        return false;
    *value = bits_to_double(*dtype, *dtype == KF_F32 ? (uint32_t)bits : (Bits)bits);
    return true;
}

static void replace_constant(const Constant *constant, Family family, const char *what,
                             double value) {
    const Site *site = constant->site;
    Bits bits = bits_from_double(constant->dtype, value);
    value = bits_to_double(constant->dtype, bits);
    if (value == constant->value) return;
    int64_t unused;
    const char *text = integer_constant(operand_of(site, constant->operand), &unused)
                           ? formatted(site->arena, "0x%" PRIX64, bits)
                       : constant->dtype == KF_F32 ? formatted(site->arena, "0f%08" PRIX64, bits)
                                                   : formatted(site->arena, "0d%016" PRIX64, bits);
    plant(site, family, formatted(site->arena, "%s: %.8g for %.8g", what, value, constant->value),
          with_operand(site, constant->operand, text));
}

static void mutate_constant(const Constant *constant) {
    double value = constant->value;
    if (isnan(value)) return;
    if (statement_is(constant->site->at, "setp")) {
        double step = value == 0 ? 0.01 : 0.1 * fabs(value);
        if (isinf(value)) return;
        replace_constant(constant, FAMILY_BOUNDARY, "a threshold is moved", value + step);
        replace_constant(constant, FAMILY_BOUNDARY, "a threshold is moved", value - step);
    } else if (value == 0) {
        replace_constant(constant, FAMILY_SEMANTIC, "a wrong identity", 1);
        replace_constant(constant, FAMILY_SEMANTIC, "an epsilon", 1e-6);
    } else if (fabs(value) > 1e30) {
        replace_constant(constant, FAMILY_SEMANTIC, "a wrong identity", 0);
        replace_constant(constant, FAMILY_SEMANTIC, "a wrong identity", copysign(1e30, value));
        replace_constant(constant, FAMILY_PRECISION, "f16's limit", copysign(65504, value));
    }
    if (value == 0 || fabs(value) > 1e30) return;
    replace_constant(constant, FAMILY_ARITHMETIC, "a constant is slightly off", value * 1.001);
    replace_constant(constant, FAMILY_ARITHMETIC, "a constant has the wrong sign", -value);
    replace_constant(constant, FAMILY_PRECISION, "a constant is rounded to bf16",
                     bits_to_double(KF_BF16, bits_from_double(KF_BF16, value)));
}

static void mutate_conversion(const Site *site) {
    const Statement *at = site->at;
    if (has_modifier(at, "sat") && type_is_float(at->type))
        plant(site, FAMILY_SEMANTIC, "the result is not clamped",
              with_opcode(site, opcode_with(site, "sat", "")));
    if (has_modifier(at, "rni"))
        plant(site, FAMILY_ARITHMETIC, "it truncates where it should round",
              with_opcode(site, opcode_with(site, "rni", "rzi")));
    if (!type_is_float(at->type) && has_modifier(at, "f32 f64") && type_bits(at->type) >= 32)
        plant(site, FAMILY_ARITHMETIC, "n - 1 for n", "sub.$t $T, $1, 1; $o $0, $T");
}

void mutate_floats(const Site *site) {
    const Statement *at = site->at;
    for (Constant constant = {site, 1}; constant.operand < at->operands.count; constant.operand++)
        if (float_constant(site, constant.operand, &constant.dtype, &constant.value))
            mutate_constant(&constant);
    if (statement_is(at, "cvt")) mutate_conversion(site);
    if (!type_is_float(at->type)) return;
    apply_operators(site, operators, COUNT_OF(operators));
    if (!strcmp(at->type, "f32")) apply_operators(site, f32_operators, COUNT_OF(f32_operators));
}
