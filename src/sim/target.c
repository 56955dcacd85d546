// What a module's `.target` allows, and which targets the chip runs.
#include "sim/parser.h"

#include <limits.h>
#include <stdlib.h>

// A word is in a row if it has all of the row's parts, as its opcode, modifiers or types.
static const struct {
    int generation;
    const char *parts;
    char suffix; // `a` if only that chip's own target has it, `f` if any that has a suffix
} features[] = {
    {80, "bf16"},
    {80, "bf16x2"},
    {80, "tf32"},
    {80, "NaN"},
    {80, "redux"},
    {80, "mbarrier"},
    {80, "cp async"},
    {80, "mma m16n8k16"},
    {80, "cvt f16x2 f32"},
    {86, "xorsign"},
    {89, "e4m3"},
    {89, "e5m2"},
    {89, "e4m3x2"},
    {89, "e5m2x2"},
#define ON_BF16(opcode) {90, opcode " bf16"}, {90, opcode " bf16x2"}
    ON_BF16("add"),
    ON_BF16("sub"),
    ON_BF16("mul"),
    ON_BF16("set"),
    ON_BF16("setp"),
    ON_BF16("ex2"),
    ON_BF16("tanh"),
    {90, "cvt bf16 f16"},
    {90, "cvt bf16 f64"},
    {90, "cvt bf16 ftz"},
    {90, "cvt bf16 rni"},
    {90, "cvt bf16 rzi"},
    {90, "cvt bf16 rmi"},
    {90, "cvt bf16 rpi"},
    {90, "cvt bf16 s16"},
    {90, "cvt bf16 u16"},
    {90, "cvt bf16 s32"},
    {90, "cvt bf16 u32"},
    {90, "cvt bf16 s64"},
    {90, "cvt bf16 u64"},
    {90, "cvt rn tf32"},
    {90, "cvt rz tf32"},
    {90, "u16x2"},
    {90, "relu s32"},
    {90, "s16x2"},
    {90, "atom v2"},
    {90, "atom v4"},
    {90, "red v2"},
    {90, "red v4"},
    {90, "cluster"},
    {90, "shared::cluster"},
    {90, "mapa"},
    {90, "getctarank"},
    {90, "reqnctapercluster"},
    {90, "explicitcluster"},
    {90, "maxclusterrank"},
    {90, "%clusterid"},
    {90, "%nclusterid"},
    {90, "%cluster_ctaid"},
    {90, "%cluster_nctaid"},
    {90, "%cluster_ctarank"},
    {90, "%cluster_nctarank"},
    {90, "%is_explicit_cluster"},
    {90, "elect"},
    {90, "stmatrix"},
    {90, "griddepcontrol"},
    {90, "bulk"},
    {90, "try_wait"},
    {90, "expect_tx"},
    {90, "complete_tx"},
    {90, "st async"},
    {90, "proxy async"},
    {90, "setmaxnreg", 'f'},
    {90, "tensormap"},
    {90, "tensormap replace", 'f'},
    {90, "wgmma", 'a'},
    {100, "f32x2"},
    {100, "redux f32", 'f'},
    {100, "v8 b32"},
    {100, "v8 u32"},
    {100, "v8 s32"},
    {100, "v8 f32"},
    {100, "v4 b64"},
    {100, "v4 u64"},
    {100, "v4 s64"},
    {100, "v4 f64"},
};

static bool has_part(Token word, const char *part, size_t length) {
    for (const char *at = word.text, *end = at + word.length; at + length <= end; at++) {
        if (*at == *part && !memcmp(at, part, length) && (at + length == end || at[length] == '.'))
            return true;
        at = memchr(at, '.', (size_t)(end - at));
        if (!at) break;
    }
    return false;
}

static bool has_parts(Token word, const char *parts) {
    for (size_t length; *parts; parts += length + (parts[length] != 0)) {
        length = strcspn(parts, " ");
        if (!has_part(word, parts, length)) return false;
    }
    return true;
}

static char suffix_of(Token target) {
    char last = target.text[target.length - 1];
    return (char)(last == 'a' || last == 'f' ? last : 0);
}

static bool allows(const Parser *parser, int generation, char suffix) {
    if (suffix && !suffix_of(parser->target)) return false;
    return suffix == 'a' ? parser->generation == generation : parser->generation >= generation;
}

void ptx_check_target(const Parser *parser, Token word) {
    bool initials[UCHAR_MAX + 1] = {0}; // Most rows are ruled out by their first letter.
    for (int i = 0; i < word.length; i++)
        initials[(unsigned char)word.text[i]] |= !i || word.text[i - 1] == '.';
    for (int i = 0; i < COUNT_OF(features); i++) {
        if (!initials[(unsigned char)*features[i].parts]) continue;
        char suffix = features[i].suffix;
        if (allows(parser, features[i].generation, suffix) || !has_parts(word, features[i].parts))
            continue;
        ptx_fail(KF_BAD_INPUT, word.line, "`%.*s` needs sm_%d%s%s, but the target is %.*s",
                 SPELLED(word), features[i].generation, suffix ? "a" : "",
                 suffix == 'a' ? ""
                 : suffix      ? " or the like"
                               : " or later",
                 SPELLED(parser->target));
    }
}

// A target that ends in `a` is for that chip alone, and one in `f` for its family.
static bool runs_on(int generation, char suffix, int chip) {
    if (suffix == 'a') return generation == chip;
    return generation <= chip && (suffix != 'f' || generation / 10 == chip / 10);
}

void ptx_read_target(Parser *parser) {
    const Context *context = parser->module->context;
    int line = parser->lexer.token.line;
    do {
        Token word = ptx_word(&parser->lexer, "a target");
        const char *mark = memchr(word.text, '_', (size_t)word.length);
        long number = mark ? strtol(mark + 1, NULL, 10) : 0;
        if (number > 0 && number < 1000) parser->target = word, parser->generation = (int)number;
    } while (ptx_accept(&parser->lexer, ","));
    Token target = parser->target;
    if (!target.length) ptx_fail(KF_BAD_INPUT, line, "expected a target such as sm_80");
    if (context->is_strict &&
        !runs_on(parser->generation, suffix_of(target), context->chip.generation))
        ptx_fail(KF_BAD_INPUT, line, "code for %.*s does not run on an sm_%d", SPELLED(target),
                 context->chip.generation);
}
