// Faults in barriers, fences, atomics, asynchronous copies and shuffles.
#include "mutate/site.h"

#include <inttypes.h>
#include <string.h>

// The nearest access to shared memory in one direction, with no barrier on the way.
static const Statement *nearest_shared(const Site *site, int direction, const char *names) {
    const Statement *first = site->routine->statements.items;
    for (ptrdiff_t i = site->at - first + direction; i >= 0 && i < site->routine->statements.count;
         i += direction) {
        if (statement_is(&first[i], "bar barrier")) break;
        if (statement_is(&first[i], names) && has_modifier(&first[i], "shared")) return &first[i];
    }
    return NULL;
}

static void move_barrier(const Site *site, int direction, const char *names, const char *change) {
    const Statement *access = nearest_shared(site, direction, names);
    if (!access) return;
    size_t place = direction < 0 ? access->start : access->end;
    Edit edits[2];
    edits[direction > 0] = (Edit){place, place, rewrite_edit(site, "$=").text};
    edits[direction < 0] = rewrite_edit(site, "");
    plant_edits(site, FAMILY_SYNCHRONISATION, change, edits, 2);
}

static void mutate_barrier(const Site *site) {
    if (has_modifier(site->at, "red")) return;
    plant(site, FAMILY_SYNCHRONISATION, "the barrier is left out", "");
    if (has_modifier(site->at, "warp cluster arrive")) return;
    plant(site, FAMILY_SYNCHRONISATION, "__syncwarp for __syncthreads", "bar.warp.sync -1");
    plant(site, FAMILY_SYNCHRONISATION, "a fence for the barrier", "membar.cta");
    move_barrier(site, -1, "st", "the barrier comes before the store");
    move_barrier(site, -1, "ld", "the barrier comes before the last load");
    move_barrier(site, 1, "ld", "the barrier comes after the load");
}

static void mutate_atomic(const Site *site) {
    const Statement *at = site->at;
    static const char *const operations[] = {"add", "min", "max"};
    int address = statement_is(at, "atom");
    const char *space = has_modifier(at, "shared")   ? ".shared"
                        : has_modifier(at, "global") ? ".global"
                                                     : "";
    for (int i = 0; i < COUNT_OF(operations); i++) {
        if (!has_modifier(at, operations[i]) || !is_name(operand_of(site, 0) + !address) ||
            has_modifier(at, "v2 v4 v8"))
            continue;
        plant(site, FAMILY_SYNCHRONISATION, "the update is not atomic",
              formatted(site->arena, "ld%s.b$B $T, $%d; %s%s.$t $T, $T, $%d; st%s.b$B $%d, $T",
                        space, address,
                        address && *operand_of(site, 0) != '_' ? "mov.b$B $0, $T; " : "",
                        operations[i], address + 1, space, address));
    }
}

static void mutate_shuffle(const Site *site) {
    if (has_modifier(site->at, "down bfly"))
        plant(site, FAMILY_INDEXING, "the shuffle goes the wrong way",
              with_opcode(site, has_modifier(site->at, "down")
                                    ? opcode_with(site, "down", "up")
                                    : opcode_with(site, "bfly", "down")));
    bool is_lane = has_modifier(site->at, "idx");
    plant(site, FAMILY_INDEXING,
          is_lane ? "the shuffle reads the next lane" : "the shuffle goes half as far",
          formatted(site->arena, "%s kf_w, $2, 1; %s", is_lane ? "add.s32" : "shr.u32",
                    with_operand(site, 2, "kf_w")));
    plant(site, FAMILY_SYNCHRONISATION, "the shuffle's mask has half the lanes",
          with_operand(site, 4, "0xFFFF"));
}

void mutate_synchronisation(const Site *site) {
    const Statement *at = site->at;
    int64_t groups;
    if (statement_is(at, "bar barrier")) mutate_barrier(site);
    if (statement_is(at, "atom red")) mutate_atomic(site);
    if (statement_is(at, "shfl")) mutate_shuffle(site);
    if (statement_is(at, "membar fence"))
        plant(site, FAMILY_SYNCHRONISATION, "the fence is left out", "");
    if (statement_is(at, "ld st") && has_modifier(at, "volatile"))
        plant(site, FAMILY_SYNCHRONISATION, "the access is not volatile",
              with_opcode(site, opcode_with(site, "volatile", "")));
    if (!statement_is(at, "cp")) return;
    if (has_modifier(at, "wait_group wait_all"))
        plant(site, FAMILY_SYNCHRONISATION, "the copy is not waited for", "");
    if (has_modifier(at, "commit_group"))
        plant(site, FAMILY_SYNCHRONISATION, "the copy is not committed", "");
    if (has_modifier(at, "wait_group") && integer_constant(operand_of(site, 0), &groups))
        plant(site, FAMILY_SYNCHRONISATION, "it waits for one group too few",
              with_operand(site, 0, formatted(site->arena, "%" PRIu64, (uint64_t)groups + 1)));
}
