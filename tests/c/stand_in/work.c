#include "work.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// As a GPU's pages, which the host's memory never shares.
enum { PAGE = 2 << 20 };

Arena forever;
Allocation *allocations;
static char *spare; // A pool hands out again the workspace that it got back last.

Allocation *allocation_new(void *start, size_t bytes, int gpu) {
    char *memory = start;
    if (!start && spare && bytes < PAGE) memory = spare, spare = NULL;
    if (!memory) memory = aligned_alloc(PAGE, (bytes / PAGE + 1) * PAGE);
    if (!memory) return NULL;
    if (!start) memset(memory, 0xCD, bytes);
    Allocation *allocation = NEW(&forever, Allocation);
    *allocation = (Allocation){memory, bytes, gpu, true, !start, .next = allocations};
    return allocations = allocation;
}

Allocation *allocation_at(CuPointer address) {
    Allocation *allocation = allocations;
    while (allocation && address - (uintptr_t)allocation->start >= allocation->bytes)
        allocation = allocation->next;
    return allocation;
}

void allocation_free(Allocation *allocation) {
    Allocation **link = &allocations;
    while (*link != allocation) link = &(*link)->next;
    *link = allocation->next;
    if (!allocation->owned) return;
    free(allocation->is_workspace ? spare : allocation->start);
    if (allocation->is_workspace) spare = allocation->start;
}

// A value that points into memory that the GPU can reach becomes an address of the simulator.
static uint64_t translated(const Card *card, uint64_t value, CuPointer *mapped) {
    const Allocation *memory = allocation_at(value);
    if (!memory || !memory->live || (memory->gpu != card->number && memory->gpu != PINNED))
        return value;
    sim_map(mapped, memory->start, memory->bytes, (unsigned)((uintptr_t)memory->start % 256));
    return value + *mapped - (uintptr_t)memory->start;
}

static void launch(const Call *call) {
    Card *card = call->card;
    if (card->fault) return;
    sim_driver.context_set(card->simulated);
    CuTensorMap values[MAX_PARAMS]; // with room for any parameter
    void *params[MAX_PARAMS];
    CuPointer mapped[MAX_PARAMS] = {0};
    for (int i = 0; i < call->kernel->param_count; i++) {
        params[i] = &values[i];
        if (call->kernel->params[i].size != sizeof(CuTensorMap)) {
            values[i].opaque[0] = translated(card, call->params[i], &mapped[i]);
            continue;
        }
        const MapOrder *map =
            (const MapOrder *)call->params[i]; // NOLINT(performance-no-int-to-ptr)
        sim_driver.tensor_map_encode(&values[i], map->type, map->rank,
                                     translated(card, map->address, &mapped[i]), map->sizes,
                                     map->strides, map->box, map->steps, map->interleave,
                                     map->swizzle, map->promotion, map->fill);
    }
    const unsigned *shape = call->shape;
    card->fault = sim_driver.launch(call->kernel->function, shape[0], shape[1], shape[2], shape[3],
                                    shape[4], shape[5], shape[6], NULL, params, NULL);
    if (card->fault) fprintf(stderr, "stand-in: %s\n", failure_message());
    for (int i = 0; i < call->kernel->param_count; i++) sim_driver.mem_free(mapped[i]);
}

void perform(const Recording *work, bool is_graph) {
    EACH (step, work->steps) {
        if (step->kind == LAUNCH)
            launch(step->call);
        else if (step->kind == GIVE_BACK && !is_graph)
            allocation_free(step->workspace);
        else
            step->workspace->live = step->kind == TAKE;
    }
}
