// The driver's calls on memory, and the simulator's own.
#include "sim/driver.h"

typedef struct {
    Buffer *buffer;
    uint64_t offset;
} Range;

static Range range_at(const DriverCall *call, CuPointer pointer) {
    Buffer *buffer = sim_buffer_near(call->context, pointer);
    if (!buffer || pointer - buffer->base > buffer->size ||
        call->size > buffer->size - (pointer - buffer->base))
        fail(KF_BAD_INPUT, "%zu bytes at 0x%llx are not inside a buffer", call->size, pointer);
    return (Range){buffer, pointer - buffer->base};
}

static Buffer *buffer_at(const DriverCall *call) {
    Buffer *buffer = sim_buffer_near(call->context, call->pointer);
    if (!buffer || buffer->base != call->pointer)
        fail(KF_BAD_INPUT, "no buffer starts at 0x%llx", call->pointer);
    return buffer;
}

// Marks the range as written, and returns its bytes.
static uint8_t *overwrite(const DriverCall *call) {
    Range range = range_at(call, call->pointer);
    Buffer *buffer = range.buffer;
    buffer->unreached = 0;
    if (!buffer->all_defined && call->size == buffer->size) sim_buffer_reset(buffer, BYTE_DEFINED);
    if (!buffer->all_defined) memset(buffer->states + range.offset, buffer->fill, call->size);
    return buffer->data + range.offset;
}

static void allocate(DriverCall *call) {
    CuPointer *out = sim_given(call->out);
    if (!call->size) fail(KF_BAD_INPUT, "a buffer cannot be empty");
    Buffer *buffer = sim_buffer_new(call->context, call->size, NULL, 0);
    buffer->fill = BYTE_NEVER;
    buffer->all_defined = false;
    *out = buffer->base;
}

static void map(DriverCall *call) {
    CuPointer *out = sim_given(call->out);
    if (call->size) sim_given(call->handle);
    *out = sim_buffer_new(call->context, call->size, call->handle, call->number % 256)->base;
}

static void release(DriverCall *call) {
    if (!call->pointer) return;
    Buffer *buffer = buffer_at(call);
    if (buffer->is_variable) fail(KF_BAD_INPUT, "%s belongs to its module", buffer->name);
    sim_buffer_free(call->context, buffer);
}

static void copy_in(DriverCall *call) {
    if (!call->size) return;
    const void *from = sim_given(call->in);
    memmove(overwrite(call), from, call->size);
}

static void copy_out(DriverCall *call) {
    if (!call->size) return;
    Range from = range_at(call, call->source);
    memmove(sim_given(call->out), from.buffer->data + from.offset, call->size);
}

static void copy_across(DriverCall *call) {
    sim_check_stream(call, call->handle);
    if (!call->size) return;
    Range from = range_at(call, call->source), to = range_at(call, call->pointer);
    const uint8_t *bytes = from.buffer->data + from.offset;
    if (from.buffer->all_defined) {
        memmove(overwrite(call), bytes, call->size);
        return;
    }
    to.buffer->unreached = 0;
    memmove(to.buffer->data + to.offset, bytes, call->size);
    uint8_t *states =
        memmove(to.buffer->states + to.offset, from.buffer->states + from.offset, call->size);
    for (size_t i = 0; i < call->size; i++) states[i] ^= from.buffer->fill ^ to.buffer->fill;
    to.buffer->all_defined = false;
}

static void fill(DriverCall *call) {
    sim_check_stream(call, call->handle);
    if (call->size) memset(overwrite(call), (int)call->number, call->size);
}

static void describe(DriverCall *call) {
    Buffer *buffer = buffer_at(call);
    if (call->in) sim_buffer_name(buffer, call->in);
    if (call->number & SIM_UNWRITTEN) sim_buffer_reset(buffer, BYTE_NEVER);
    if (call->number & SIM_UNKNOWN) sim_buffer_reset(buffer, BYTE_UNKNOWN);
    if (call->number & SIM_WRITTEN) sim_buffer_reset(buffer, BYTE_DEFINED);
    buffer->unreached = call->number & (SIM_UNWRITTEN | SIM_BLANK) ? buffer->size : 0;
    buffer->flags = call->number;
}

static void tell_known(DriverCall *call) {
    const Buffer *buffer = range_at(call, call->pointer).buffer;
    *(SimKnown *)sim_given(call->out) = (SimKnown){
        buffer->base,       buffer->size,      buffer->all_defined ? NULL : buffer->states,
        buffer->fill,       buffer->unreached, buffer->places,
        buffer->place_count};
}

static void list_written(DriverCall *call) {
    if (!call->size) return;
    Range range = range_at(call, call->source);
    uint8_t *written = sim_given(call->out);
    for (size_t i = 0; i < call->size; i++)
        written[i] = (range.buffer->states[range.offset + i] ^ range.buffer->fill) != BYTE_NEVER;
}

CuResult sim_mem_alloc(CuPointer *pointer, size_t size) {
    return sim_in_context(allocate, (DriverCall){.out = pointer, .size = size});
}

CuResult sim_map(CuPointer *pointer, void *host, size_t size, unsigned misalignment) {
    return sim_in_context(
        map, (DriverCall){.out = pointer, .handle = host, .size = size, .number = misalignment});
}

CuResult sim_mem_free(CuPointer pointer) {
    return sim_in_context(release, (DriverCall){.pointer = pointer});
}

CuResult sim_copy_to_device(CuPointer to, const void *from, size_t size) {
    return sim_in_context(copy_in, (DriverCall){.in = from, .pointer = to, .size = size});
}

CuResult sim_copy_to_host(void *to, CuPointer from, size_t size) {
    return sim_in_context(copy_out, (DriverCall){.out = to, .source = from, .size = size});
}

CuResult sim_copy_on_device(CuPointer to, CuPointer from, size_t size, CuStream stream) {
    return sim_in_context(
        copy_across, (DriverCall){.handle = stream, .pointer = to, .source = from, .size = size});
}

CuResult sim_mem_set(CuPointer to, unsigned char value, size_t size, CuStream stream) {
    return sim_in_context(
        fill, (DriverCall){.handle = stream, .pointer = to, .size = size, .number = value});
}

CuResult sim_describe(CuPointer buffer, const char *name, unsigned flags) {
    return sim_in_context(describe, (DriverCall){.in = name, .pointer = buffer, .number = flags});
}

CuResult sim_known(CuPointer address, SimKnown *known) {
    return sim_in_context(tell_known, (DriverCall){.out = known, .pointer = address});
}

CuResult sim_written(CuPointer start, size_t size, uint8_t *written) {
    return sim_in_context(list_written,
                          (DriverCall){.out = written, .source = start, .size = size});
}
