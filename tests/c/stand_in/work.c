#include "work.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// As a GPU's pages, which the host's memory never shares.
enum { PAGE = 2 << 20 };

Arena forever;
Allocation *allocations;

Allocation *allocation_new(void *start, size_t bytes, int gpu) {
    char *memory = start ? start : aligned_alloc(PAGE, (bytes / PAGE + 1) * PAGE);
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
    if (allocation->owned) free(allocation->start);
}

// A parameter that points into memory that the GPU can reach becomes an address of the simulator.
static void launch(const Call *call) {
    Card *card = call->card;
    if (card->fault) return;
    sim_driver.context_set(card->simulated);
    uint64_t values[MAX_PARAMS];
    void *params[MAX_PARAMS];
    CuPointer mapped[MAX_PARAMS] = {0};
    for (int i = 0; i < call->kernel->param_count; i++) {
        values[i] = call->params[i];
        params[i] = &values[i];
        const Allocation *memory = allocation_at(values[i]);
        if (!memory || !memory->live || (memory->gpu != card->number && memory->gpu != PINNED))
            continue;
        sim_map(&mapped[i], memory->start, memory->bytes,
                (unsigned)((uintptr_t)memory->start % 256));
        values[i] += mapped[i] - (uintptr_t)memory->start;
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
