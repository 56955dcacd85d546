// Faults in loads and stores.
#include "mutate/site.h"

#include <inttypes.h>
#include <string.h>

// "[%r1+8]" is 8 past "%r1".
static void move_address(const Site *site, int which, int64_t bytes, const char *change) {
    const char *address = operand_of(site, which);
    int base = (int)strcspn(address, "+-]");
    const char *rest = address + base + (address[base] == '+');
    int64_t offset = 0;
    if (*rest != ']' &&
        !integer_constant(arena_string(site->arena, rest, strlen(rest) - 1), &offset))
        return;
    plant(site, FAMILY_INDEXING, change,
          with_operand(site, which,
                       formatted(site->arena, "%.*s+%" PRId64 "]", base, address,
                                 (int64_t)((uint64_t)offset + (uint64_t)bytes))));
}

static int access_bytes(const Statement *at) {
    if (statement_is(at, "cp ldmatrix stmatrix")) return 16;
    int lanes = has_modifier(at, "v8")   ? 8
                : has_modifier(at, "v4") ? 4
                                         : 1 + has_modifier(at, "v2");
    return lanes * type_bits(at->type) / 8;
}

// What inputs from [0, 1) let a kernel get away with.
static const Operator assumptions[] = {
    {"ld", FAMILY_SEMANTIC, "the input loses its sign", "abs.f32 #, #"},
    {"ld", FAMILY_SEMANTIC, "the input is clamped to at most 1000", "min.f32 #, #, 0f447A0000"},
    {"ld", FAMILY_SEMANTIC, "the input is clamped to at least -10", "max.f32 #, #, 0fC1200000"},
};

void mutate_memory(const Site *site) {
    const Statement *at = site->at;
    if (!statement_is(at, "ld st atom red cp ldmatrix stmatrix") || has_modifier(at, "param"))
        return;
    for (int i = 0; i < at->operands.count; i++) {
        if (*operand_of(site, i) != '[') continue;
        move_address(site, i, access_bytes(at), "the address is one element too high");
        move_address(site, i, -access_bytes(at), "the address is one element too low");
    }
    for (int i = 0; i < COUNT_OF(assumptions) && loads_floats(site); i++)
        plant(site, assumptions[i].family, assumptions[i].change,
              then_each_result(site, assumptions[i].rewrite));
    if (statement_is(at, "st red")) plant(site, FAMILY_SEMANTIC, "the store is left out", "");
    if (!strcmp(at->opcode, "st.global.f32"))
        plant(site, FAMILY_SEMANTIC, "`+=` for `=`, which counts on zeros in the output",
              "ld.global.f32 kf_w, $0; add.f32 kf_w, kf_w, $1; $o $0, kf_w");
}
