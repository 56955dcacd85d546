// PTX gives only the widths of parameters. A mangled name gives their C++ types too.
#include "user/signature.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// NOLINTNEXTLINE(bugprone-reserved-identifier)
char *__cxa_demangle(const char *mangled, char *buffer, size_t *length, int *status);

typedef struct {
    const SimKernel *kernel;
    const char *name, *templates, *whole;
    VEC(const char *) types; // empty without a mangled name
} Signature;

static int nesting(char c) { return (c == '(' || c == '<') - (c == ')' || c == '>'); }

// Cuts off the brackets that end `text`, and returns them.
static const char *cut_brackets(Arena *arena, char *text) {
    size_t length = strlen(text), at = length;
    if (!length || nesting(text[length - 1]) >= 0) return "";
    int depth = 0;
    do depth += nesting(text[--at]);
    while (at && depth);
    const char *brackets = arena_string(arena, text + at, length - at);
    text[at] = 0;
    return brackets;
}

// NULL if `name` is not mangled.
static char *demangled(Arena *arena, const char *name) {
    enum { LONGEST = 4096 };
    if (strncmp(name, "_Z", 2) != 0) return NULL;
    char *text = arena_alloc(arena, LONGEST, 1), *found = __cxa_demangle(name, NULL, NULL, NULL);
    if (found && strlen(found) < LONGEST) memcpy(text, found, strlen(found) + 1);
    free(found);
    return *text ? text : NULL;
}

const char *variable_name(Arena *arena, const char *name) {
    const char *text = demangled(arena, name), *colon = text ? strrchr(text, ':') : NULL;
    return colon ? colon + 1 : text ? text : name;
}

static Signature signature_of(Arena *arena, const SimKernel *kernel) {
    Signature signature = {kernel, kernel->name, "", kernel->name};
    char *text = demangled(arena, kernel->name);
    if (!text) return signature;
    if (!strncmp(text, "void ", strlen("void "))) text += strlen("void ");
    signature.whole = arena_string(arena, text, strlen(text));
    const char *list = cut_brackets(arena, text), *start = list + 1;
    signature.templates = cut_brackets(arena, text);
    signature.name = text;
    int depth = 0;
    for (const char *at = list; *at; at++) {
        depth += nesting(*at);
        if (depth > (*at == ',') || at < start) continue;
        PUSH(arena, signature.types, arena_string(arena, start, (size_t)(at - start)));
        start = at + strlen(", ");
    }
    if (signature.types.count != kernel->param_count) signature.types.count = 0;
    return signature;
}

static bool equal_but_for_spaces(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, " \t");
        b += strspn(b, " \t");
        if (*a != *b || !*a) return *a == *b;
    }
}

// 2 if the launch gives its whole name, 1 if it leaves out namespaces, 0 if it names another.
static int name_match(const Signature *signature, const LaunchLine *launch, const char *instance) {
    if (instance) return !strcmp(signature->kernel->name, instance);
    if (*launch->templates && !equal_but_for_spaces(launch->templates, signature->templates))
        return 0;
    const char *wanted = launch->name + strspn(launch->name, ":"), *name = signature->name;
    if (!strcmp(wanted, name) || !strcmp(wanted, signature->kernel->name)) return 2;
    for (; (name = strstr(name, "::")); name += 2)
        if (!strcmp(wanted, name + 2)) return 1;
    return 0;
}

// ---- Arguments ----

typedef struct {
    Arena *arena;
    const Signature *signature;
    const LaunchLine *launch;
    Bits *bits;
    int score; // how well the types agree
} Fit;

// A number of the right dtype counts for less than a buffer does.
enum { NUMBER_SCORE = 1, BUFFER_SCORE = 1 << 8, NAME_SCORE = 1 << 20 };

static const CudaType *pointee(Arena *arena, const char *type) {
    char *name = arena_string(arena, type, strcspn(type, "*"));
    for (int i = 0; i < 2; i++) {
        char *qualifier = strstr(name, i ? " volatile" : " const");
        if (qualifier) *qualifier = 0;
    }
    return cuda_type(name);
}

// Kernels rightly read buffers as packed integers, but never as another float or index type.
static bool misreads(const CudaType *type, kf_dtype dtype) {
    if (is_float(type->dtype) && is_float(dtype)) return type->dtype != dtype;
    int taken = dtype_size(type->dtype), given = dtype_size(dtype);
    return is_integer(type->dtype) && is_integer(dtype) && type->lanes == 1 &&
           MIN(taken, given) >= 4 && taken != given;
}

// The dtype of a parameter that PTX alone describes. Its integers do not tell their sign.
static kf_dtype plain_dtype(const SimParam *param, const Operand *given) {
    int size = (int)param->size;
    bool untyped = *param->type == 'b' && given->kind == OPERAND_REAL;
    if (untyped && dtype_size(given->dtype) == size) return given->dtype;
    if (param->is_array) fail(KF_UNSUPPORTED, "a launch cannot give a struct");
    if (size >= 4 && (untyped || *param->type == 'f')) return size == 4 ? KF_F32 : KF_F64;
    return *param->type == 'f' ? KF_F16 : integer_dtype(size, given->integer < 0);
}

static Bits number_bits(kf_dtype dtype, const Operand *given) {
    if (is_float(dtype)) {
        Bits bits = bits_from_double(dtype, given->real);
        if (isinf(bits_to_double(dtype, bits)) && !isinf(given->real))
            fail(KF_BAD_INPUT, "%g does not fit", given->real);
        return bits;
    }
    if (given->kind == OPERAND_REAL) fail(KF_BAD_INPUT, "it is a float");
    Bits bits = bits_from_int(dtype, given->integer);
    if (bits_to_int(dtype, bits) != given->integer)
        fail(KF_BAD_INPUT, "%" PRId64 " does not fit", given->integer);
    return bits;
}

typedef struct {
    Fit *fit;
    int at;
} Slot;

static void fit_argument(void *context) {
    const Slot *slot = context;
    Fit *fit = slot->fit;
    const SimParam *param = &fit->signature->kernel->params[slot->at];
    const Operand *given = &fit->launch->arguments.items[slot->at];
    const char *spelled = fit->signature->types.count ? fit->signature->types.items[slot->at] : "";
    const CudaType *type = cuda_type(spelled);
    bool wide = param->size == sizeof(CuPointer) && !param->is_array && *param->type != 'f';
    bool pointer = wide && (param->is_pointer || strchr(spelled, '*'));
    if (param->size > sizeof(Bits) || (param->is_array && *spelled && (!type || type->lanes > 1)))
        fail(KF_UNSUPPORTED, "a launch cannot give a struct");
    if (given->kind >= OPERAND_BUFFER) {
        if (!wide || type) fail(KF_BAD_INPUT, "it is a pointer");
        const CudaType *element = given->kind == OPERAND_NULL ? NULL : pointee(fit->arena, spelled);
        if (element && given->dtype != KF_U8 && misreads(element, given->dtype))
            fail(KF_BAD_INPUT, "it holds %s", dtype_name(given->dtype));
        if (element && element->dtype == given->dtype) fit->score += BUFFER_SCORE;
    } else if (pointer) {
        if (strcmp(given->text, "0") != 0) fail(KF_BAD_INPUT, "it is a number");
    } else {
        kf_dtype dtype = type ? type->dtype : plain_dtype(param, given);
        fit->bits[slot->at] = number_bits(dtype, given);
        if (is_float(dtype) == is_float(given->dtype)) fit->score += NUMBER_SCORE;
    }
}

static const char *parameter_text(Arena *arena, const Signature *signature, int at) {
    const SimParam *param = &signature->kernel->params[at];
    if (signature->types.count) return signature->types.items[at];
    if (param->is_pointer) return "a pointer";
    if (param->is_array) return formatted(arena, "a struct of %" PRIu32 " bytes", param->size);
    return formatted(arena, "a %" PRIu32 "-bit %s", 8 * param->size,
                     *param->type == 'f' ? "float"
                     : param->size == 8  ? "integer or pointer"
                                         : "integer");
}

static void fit_arguments(void *context) {
    Fit *fit = context;
    const Signature *signature = fit->signature;
    int count = signature->kernel->param_count;
    if (count != fit->launch->arguments.count)
        fail(KF_BAD_INPUT, "%s takes %d argument%s, but the launch gives %d", signature->whole,
             count, count == 1 ? "" : "s", fit->launch->arguments.count);
    fit->bits = NEW_ARRAY(fit->arena, Bits, count);
    for (int at = 0; at < count; at++) {
        kf_status status = attempt(fit_argument, &(Slot){fit, at});
        if (status != KF_OK)
            fail(status, "argument %d of %s is %s, and cannot be '%s': %s", at + 1,
                 signature->whole, parameter_text(fit->arena, signature, at),
                 fit->launch->arguments.items[at].text, failure_message());
    }
}

KernelCall resolve_launch(Arena *arena, const SimKernel *kernels, int count,
                          const LaunchLine *launch, const char *instance) {
    Text all = {arena}, misfits = {arena}, best_names = {arena};
    KernelCall best = {0};
    int best_score = -1, ties = 0;
    kf_status refusal = KF_BAD_INPUT;
    for (int k = 0; k < count; k++) {
        Signature signature = signature_of(arena, &kernels[k]);
        text_printf(&all, "\n    %s", signature.whole);
        Fit fit = {arena, &signature, launch,
                   .score = NAME_SCORE * name_match(&signature, launch, instance)};
        if (!fit.score) continue;
        kf_status status = attempt(fit_arguments, &fit);
        if (status != KF_OK) {
            text_printf(&misfits, "%s%s", misfits.length ? "\n" : "", failure_message());
            refusal = status;
        } else if (fit.score >= best_score) {
            ties = fit.score == best_score ? ties + 1 : 0;
            if (!ties) best_names = (Text){arena};
            text_printf(&best_names, "\n    %s, in PTX %s", signature.whole, kernels[k].name);
            const char *name = formatted(arena, "%s%s", signature.name, signature.templates);
            best = (KernelCall){launch, &kernels[k], name, fit.bits};
            best_score = fit.score;
        }
    }
    if (ties)
        fail(KF_BAD_INPUT,
             "several kernels fit the launch of '%s'; give its namespace, its template arguments "
             "or its name in PTX:%s",
             launch->name, text_string(&best_names));
    if (best.kernel) return best;
    if (misfits.length) fail(refusal, "%s", misfits.chars);
    fail(KF_BAD_INPUT,
         "there is no kernel '%s%s' (a template that no host code launches needs its arguments, as "
         "in name<float><<<...>>>). The file has%s%s",
         launch->name, launch->templates, count ? ":" : " none", text_string(&all));
}
