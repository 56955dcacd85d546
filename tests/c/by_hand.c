#include "by_hand.h"

#include <string.h>

void hand_start(Hand *hand, const char *device) {
    const char *slash = strchrnul(device, '/');
    *hand = (Hand){0};
    hand->device = device_open(arena_string(&hand->arena, device, (size_t)(slash - device)),
                               *slash ? slash + 1 : "");
    hand->graph = graph_new("by_hand");
    hand->kernel = kernel_new(&hand->arena, &hand->device.target);
    hand->kernel->block_size[0] = HAND_THREADS;
}

static void add_arg(Hand *hand, SlotKind kind, kf_role role, kf_dtype dtype, int64_t length) {
    int a = hand->graph->args.count, rank = role != KF_SCALAR;
    ENSURE(a < MOST_BINDINGS);
    Dims shape = {rank, {expr_const(&hand->graph->pool, length)}};
    graph_add_arg(hand->graph, formatted(&hand->arena, "arg%d", a), role, dtype, &shape);
    hand->lengths[a] = length;
    hand->args[a] =
        (kf_tensor){arena_alloc(&hand->arena, (size_t)length, (size_t)dtype_size(dtype)), dtype,
                    rank, &hand->lengths[a]};
    PUSH(&hand->arena, hand->launch.slots, (Slot){kind, a});
}

const Array *hand_binding(Hand *hand, kf_role role, kf_dtype dtype, int64_t length) {
    add_arg(hand, SLOT_BUFFER, role, dtype, length);
    return k_binding(hand->kernel, dtype, role == KF_OUTPUT);
}

Val hand_scalar(Hand *hand, kf_dtype dtype, Bits bits) {
    add_arg(hand, SLOT_SCALAR, KF_SCALAR, dtype, 1);
    bits_store(dtype, hand->args[hand->graph->args.count - 1].data, bits);
    return k_param(hand->kernel, dtype);
}

void *hand_element(const Hand *hand, const Array *binding, int64_t index) {
    int a = 0;
    while (hand->kernel->params.items[a].array != binding) a++;
    return (char *)hand->args[a].data + index * dtype_size(binding->dtype);
}

static const Kernel *finished(Hand *hand) {
    if (!hand->launch.kernel) {
        kernel_drop_dead(hand->kernel);
        kernel_verify(hand->kernel);
    }
    return hand->launch.kernel = hand->kernel;
}

const char *hand_text(Hand *hand) {
    Text text = {&hand->arena};
    hand->device.printer->print(&text, 1, &(NamedKernel){"by_hand", finished(hand)});
    return text.chars;
}

void hand_run(Hand *hand) {
    const Device *device = &hand->device;
    Loaded loaded = {0};
    loaded.code = device->kind->load(device, &hand->arena, finished(hand), &loaded.cached);
    hand->launch.tasks = expr_const(&hand->graph->pool, 1);
    hand->launch.phases = 1;
    hand->launch.description = "by hand";
    Plan plan = {hand->graph, .target = device->target};
    PUSH(&hand->arena, plan.stages, (Stage){.launch = hand->launch});
    device->kind->run(device, &(Variant){.plan = &plan, .kernels = &loaded}, hand->args,
                      &(int64_t){0}, NULL);
    device->kind->unload(device, loaded.code);
}

void hand_free(Hand *hand) {
    graph_release(hand->graph);
    arena_free(&hand->arena);
}
