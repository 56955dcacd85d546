#include "emit/native.h"

#include <string.h>

#define WAIT_WITHIN(scope)                                                                         \
    "{ .reg .pred ended; again: mbarrier.try_wait.parity.acquire." scope ".shared::cta.b64 "       \
    "ended, [$0], $1; @!ended bra again; }"

#define COPY_BOX "cp.async.bulk.tensor.$nd.shared::cluster.global.mbarrier::complete_tx::bytes"

// $0 to $3 are arguments, $r the result, $s the sums, $n the count, $b the count in bits, $t the
// type, $c the columns, $x and $y whether each operand is transposed.
static const struct {
    const char *name, *text;
} forms[] = {
    [NATIVE_COPY] = {"copy_async$n", "cp.async.$l.shared.global [$0], [$1], $n, $2;"},
    [NATIVE_COMMIT] = {"commit_copies", "cp.async.commit_group;"},
    [NATIVE_WAIT] = {"wait_for_copies_but$n", "cp.async.wait_group $n;"},
    [NATIVE_MEET] = {"meet", "bar.warp.sync 0xffffffff;"},
    [NATIVE_FRAGMENTS] = {"load_fragments$x",
                          "ldmatrix.sync.aligned.m8n8.x4$T.shared.b16 {$r}, [$0];"},
    [NATIVE_PRODUCT] = {"mma_$t",
                        "mma.sync.aligned.m16n8k$k.row.col.f32.$t.$t.f32 {$s}, {$0}, {$1}, {$s};"},
    [NATIVE_GROUP_PRODUCT] =
        {"wgmma_$t_$c_$x$y", "{ .reg .pred adds; setp.eq.u32 adds, 0, 0; "
                             "wgmma.mma_async.sync.aligned.m64n$ck16.f32.$t.$t {$s}, $0, $1, adds, "
                             "1, 1, $x, $y; }"},
    [NATIVE_GROUP_BEGIN] = {"wgmma_begin$c", "wgmma.fence.sync.aligned;"},
    [NATIVE_GROUP_COMMIT] = {"wgmma_commit", "wgmma.commit_group.sync.aligned;"},
    [NATIVE_GROUP_WAIT] = {"wgmma_wait$c_but$n", "wgmma.wait_group.sync.aligned $n;"},
    [NATIVE_SIGNAL_START] = {"start_signal_of$n", "mbarrier.init.shared::cta.b64 [$0], $n; "
                                                  "fence.mbarrier_init.release.cluster;"},
    [NATIVE_SIGNAL_EXPECT] = {"expect_$n_bytes",
                              "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $n;"},
    [NATIVE_ARRIVE] = {"arrive", "mbarrier.arrive.shared::cta.b64 _, [$0];"},
    [NATIVE_ARRIVE_AT] = {"arrive_at",
                          "{ .reg .b32 signal; mapa.shared::cluster.u32 signal, $0, $1; "
                          "mbarrier.arrive.shared::cluster.b64 _, [signal]; }"},
    [NATIVE_SIGNAL_WAIT] = {"wait_for_signal", WAIT_WITHIN("cta")},
    [NATIVE_RECEIVE] = {"receive", WAIT_WITHIN("cluster")},
    [NATIVE_SEND] = {"send$b",
                     "{ .reg .b32 to, signal; mapa.shared::cluster.u32 to, $0, $3; "
                     "mapa.shared::cluster.u32 signal, $2, $3; "
                     "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b$b [to], $1, "
                     "[signal]; }"},
    [NATIVE_TENSOR_COPY] = {"copy_box_$nd", COPY_BOX " [$0], [$1, {$2}], [$3];"},
    [NATIVE_PAIR_COPY] = {"copy_box_$nd_to_pair",
                          "{ .reg .b16 both; mov.b16 both, 3; " COPY_BOX
                          ".multicast::cluster [$0], [$1, {$2}], [$3], both; }"},
};

static const char *blank(Arena *arena, const Native *native, const NativeOperands *operands,
                         char letter) {
    switch (letter) {
    case 'r': return operands->result;
    case 's': return operands->sums;
    case 'n': return formatted(arena, "%d", native->count);
    case 'b': return formatted(arena, "%d", 8 * native->count);
    case 'c': return formatted(arena, "%d", 2 * native->sums);
    case 'l': return native->count == 16 ? "cg" : "ca"; // Only the widest may pass the first cache.
    case 't': return native->dtype == KF_F32 ? "tf32" : dtype_name(native->dtype);
    case 'k': return native->dtype == KF_F32 ? "8" : "16";
    case 'T': return native->transposed[0] ? ".trans" : "";
    case 'x':
    case 'y': return native->transposed[letter - 'x'] ? "1" : "0";
    default: return operands->args[letter - '0'];
    }
}

static const char *filled(Arena *arena, const Native *native, const NativeOperands *operands,
                          const char *form) {
    Text text = {arena};
    for (const char *mark; (mark = strchr(form, '$')); form = mark + 2)
        text_printf(&text, "%.*s%s", (int)(mark - form), form,
                    blank(arena, native, operands, mark[1]));
    text_printf(&text, "%s", form);
    return text.chars;
}

const char *native_text(Arena *arena, const Native *native, NativeOperands operands) {
    return filled(arena, native, &operands, forms[native->kind].text);
}

const char *native_name(Arena *arena, const Native *native) {
    return filled(arena, native, &(NativeOperands){0}, forms[native->kind].name);
}

int native_lanes(Val inst, int arg) {
    if (!inst->args[arg] || (inst->array && arg == INST_ARGS - 1)) return 0;
    return inst->native->kind >= NATIVE_TENSOR_COPY && arg == 2 ? inst->native->count
                                                                : inst->args[arg]->type.lanes;
}
