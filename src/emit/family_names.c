// Names and comments for the C family, from hints that may hold any bytes.
#include "emit/family.h"

#include <string.h>

enum { LONGEST_NAME = 32 };

// Of all the dialects at once, so that a value has one name in each. With them go the macros in
// lower case that compilers and C libraries define, and `l`, the index of a lane.
static const char keywords[] =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await "
    "co_return co_yield compl complex concept const const_cast consteval constexpr constinit "
    "continue decltype default defined delete do double dynamic_cast else enum explicit export "
    "extern false float for friend goto if imaginary inline int long mutable namespace new "
    "noexcept not not_eq nullptr operator or or_eq private protected public register "
    "reinterpret_cast requires restrict return short signed sizeof static static_assert "
    "static_cast struct switch template this thread_local throw true try typedef typeid typename "
    "typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq "
    "bfloat constant device fragment generic global half kernel local metal object_data pipe quad "
    "ray_data read_only read_write thread threadgroup threadgroup_imageblock uchar uint ulong "
    "uniform ushort vec_step vertex write_only "
    "I errno i386 linux math_errhandling nil stderr stdin stdout unix l";

bool is_c_keyword(const char *word) {
    size_t length = strlen(word);
    for (const char *at = keywords; (at = strstr(at, word)); at++)
        if ((at == keywords || at[-1] == ' ') && (at[length] == ' ' || !at[length])) return true;
    return false;
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }
static bool is_letter(char c) { return is_capital(c) || (c >= 'a' && c <= 'z'); }

// The next identifier or number outside comments. It has length 0 at the end.
static const char *next_word(const char *code, size_t *length) {
    while (*code && !is_letter(*code) && !is_digit(*code) && *code != '_')
        code += code[0] == '/' && code[1] == '/' ? strcspn(code, "\n") : 1;
    for (*length = 0; is_letter(code[*length]) || is_digit(code[*length]) || code[*length] == '_';)
        ++*length;
    return code;
}

void collect_words(Table *words, Arena *arena, const char *code) {
    for (size_t length; code && *(code = next_word(code, &length)); code += length)
        *table_slot(words, arena, code, length) = words;
}

bool has_any_word(const Table *words, const char *code) {
    for (size_t length; *(code = next_word(code, &length)); code += length)
        if (table_find(words, code, length)) return true;
    return false;
}

void reserve_words(Writer *w) {
    const Dialect *dialect = w->dialect;
    collect_words(&w->reserved, w->arena, keywords);
    collect_words(&w->reserved, w->arena, dialect->reserved);
    for (const Helper *helper = dialect->helpers; helper && helper->words; helper++)
        collect_words(&w->reserved, w->arena, helper->words);
    for (int op = 0; op < OP_COUNT; op++)
        collect_words(&w->reserved, w->arena, dialect->real_ops[op]);
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        const char *name = dtype_name((kf_dtype)dtype);
        collect_words(&w->reserved, w->arena, formatted(w->arena, "%s %sx", name, name));
    }
}

// Digits may follow a reserved word, as in `float4`.
static bool is_reserved(const Writer *w, const char *name) {
    static const char *const prefixes[] = {"as_", "atom_", "atomic_", "cl_", "cles_"};
    size_t length = strlen(name), stem = length;
    while (is_digit(name[stem - 1])) stem--;
    for (int i = 0; i < COUNT_OF(prefixes); i++)
        if (!strncmp(name, prefixes[i], strlen(prefixes[i]))) return true;
    return table_find(&w->reserved, name, length) ||
           (stem > 1 && table_find(&w->reserved, name, stem)) ||
           (length > 2 && !strcmp(name + length - 2, "_t"));
}

// Letters, digits and single underscores between them. Capitals are left to macros, but for a name
// of one letter. NULL if nothing remains.
static const char *cleaned(Writer *w, const char *hint) {
    char name[LONGEST_NAME + 2];
    size_t length = 0;
    bool gap = false;
    for (const char *at = hint; at && *at && length < LONGEST_NAME; at++) {
        if (!is_letter(*at) && !is_digit(*at)) {
            gap = length > 0;
            continue;
        }
        if (gap || (!length && is_digit(*at))) name[length++] = gap ? '_' : 'v';
        name[length++] = (char)(is_capital(*at) && hint[1] ? *at - 'A' + 'a' : *at);
        gap = false;
    }
    return length ? arena_string(w->arena, name, length) : NULL;
}

static bool try_name(Writer *w, const char *name) {
    void **slot = table_slot(&w->taken, w->arena, name, strlen(name));
    if (*slot || table_find(&w->reserved, name, strlen(name))) return false;
    *slot = w;
    PUSH(w->arena, w->scope, name);
    return true;
}

const char *take_name(Writer *w, const char *hint, const char *otherwise) {
    const char *stem = cleaned(w, hint), *name;
    if (!stem) stem = cleaned(w, otherwise);
    if (!stem) {
        do name = formatted(w->arena, "t%d", w->temporaries++);
        while (!try_name(w, name));
        return name;
    }
    name = is_reserved(w, stem) ? formatted(w->arena, "%s_", stem) : stem;
    if (try_name(w, name)) return name;
    int **count = (int **)table_slot(&w->counts, w->arena, stem, strlen(stem));
    if (!*count) *count = NEW(w->arena, int);
    do name = formatted(w->arena, "%s_%d", stem, ++**count);
    while (!try_name(w, name));
    return name;
}

void release_names(Writer *w, int kept) {
    while (w->scope.count > kept) {
        const char *name = w->scope.items[--w->scope.count];
        *table_slot(&w->taken, w->arena, name, strlen(name)) = NULL;
    }
}

// A backslash, or the trigraph for one, would take the next line into the comment.
void print_comment(Writer *w, const char *comment) {
    while (*comment) {
        text_printf(&w->code, *comment == '\n' ? "//" : "// ");
        for (; *comment && *comment != '\n'; comment++) {
            unsigned char c = (unsigned char)*comment;
            bool plain = c >= ' ' && c <= '~' && c != '\\' && !(c == '?' && comment[1] == '?');
            text_printf(&w->code, plain ? "%c" : "\\x%02x", c);
        }
        text_printf(&w->code, "\n");
        comment += *comment == '\n';
    }
}
