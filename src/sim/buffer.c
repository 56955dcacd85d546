// A context's buffers and their place in its address space.
#include "sim/machine.h"

#include <stdlib.h>

// Windows are reused only after this many, so that a stale pointer stays invalid for long.
enum { MAX_WINDOWS = 1 << 18 };

void *sim_allocate(size_t count, size_t size) {
    void *memory = calloc(MAX(count, 1), size);
    if (!memory)
        fail(KF_NO_RESOURCES, "out of memory: cannot allocate %zu x %zu bytes", count, size);
    return memory;
}

void *sim_enlarge(void *memory, size_t used, size_t size) {
    enum { LINE = 64 };
    void *larger = aligned_alloc(LINE, (size + LINE - 1) / LINE * LINE);
    if (!larger) fail(KF_NO_RESOURCES, "out of memory: cannot allocate %zu bytes", size);
    if (used) memcpy(larger, memory, used);
    memset((char *)larger + used, 0, size - used);
    free(memory);
    return larger;
}

static int free_window(Context *context) {
    if (context->windows.count < MAX_WINDOWS) {
        PUSH(&context->arena, context->windows, NULL);
        return context->windows.count - 1;
    }
    for (int tries = 0; tries < MAX_WINDOWS; tries++) {
        context->next_window = (context->next_window + 1) % MAX_WINDOWS;
        if (!context->windows.items[context->next_window]) return context->next_window;
    }
    fail(KF_NO_RESOURCES, "the simulator holds at most %d buffers", MAX_WINDOWS);
}

Buffer *sim_buffer_new(Context *context, uint64_t size, void *host, unsigned misalignment) {
    if (size > MAX_BUFFER_BYTES)
        fail(KF_NO_RESOURCES, "out of memory: a buffer cannot have %llu bytes",
             (unsigned long long)size);
    int window = free_window(context);
    Buffer *buffer = sim_allocate(1, sizeof *buffer);
    context->windows.items[window] = buffer;
    buffer->older = context->newest;
    *(buffer->older ? &buffer->older->newer : &context->oldest) = context->newest = buffer;
    buffer->base = WINDOW_MIDDLE(WINDOW_FIRST_BUFFER + window) + misalignment;
    buffer->size = size;
    buffer->space = SPACE_GLOBAL;
    buffer->mapped = host != NULL;
    buffer->all_defined = true;
    buffer->data = host ? host : calloc(size + 1, 1);
    buffer->states = calloc(size + 1, 1);
    if (buffer->data && buffer->states) return buffer;
    sim_buffer_free(context, buffer);
    fail(KF_NO_RESOURCES, "out of memory: cannot allocate %llu bytes", (unsigned long long)size);
}

void sim_buffer_free(Context *context, Buffer *buffer) {
    if (!buffer) return;
    context->windows.items[(buffer->base >> WINDOW_BITS) - WINDOW_FIRST_BUFFER] = NULL;
    *(buffer->older ? &buffer->older->newer : &context->oldest) = buffer->newer;
    *(buffer->newer ? &buffer->newer->older : &context->newest) = buffer->older;
    if (!buffer->mapped) free(buffer->data);
    free(buffer->states);
    free(buffer->places);
    free(buffer->name);
    free(buffer);
}

void sim_buffer_name(Buffer *buffer, const char *name) {
    size_t size = strlen(name) + 1;
    char *copy = memcpy(sim_allocate(size, 1), name, size);
    free(buffer->name);
    buffer->name = copy;
}

void sim_buffer_reset(Buffer *buffer, uint8_t state) {
    uint8_t *fresh = sim_allocate(buffer->size + 1, 1);
    free(buffer->states);
    buffer->states = fresh;
    buffer->fill = state;
    buffer->place_count = 0;
    buffer->all_defined = state == BYTE_DEFINED;
}

Buffer *sim_buffer_near(const Context *context, uint64_t address) {
    uint64_t window = (address >> WINDOW_BITS) - WINDOW_FIRST_BUFFER;
    return window < (uint64_t)context->windows.count ? context->windows.items[window] : NULL;
}
