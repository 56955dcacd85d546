// Runs a call again and again to time it, on copies of all that it writes.
#pragma once

#include "runtime/variant.h"

typedef struct {
    const Program *program;
    const kf_tensor *given; // in the device's memory
    const int64_t *sizes;
    Arena arena;
    kf_tensor *args;
    char **blocks; // by argument; NULL where it is only read
} Rehearsal;

// Whether its times would say anything: a simulator's do not.
bool can_be_timed(const Device *device);
// Waits for `stream`, which makes the inputs. Call rehearsal_close even if this fails.
void rehearsal_open(Rehearsal *rehearsal, const Program *program, const kf_tensor *args,
                    void *stream);
// Gives the seconds of each stage. The variant was built for this call.
void rehearse(Rehearsal *rehearsal, const Variant *variant, double *seconds);
// Fills the outputs with bytes of 0xFF.
void rehearsal_spoil(Rehearsal *rehearsal, Arena *scratch);
// What the last run left in the extent of an argument that is written, in host memory.
Extent rehearsal_result(const Rehearsal *rehearsal, Arena *arena, int arg);
void rehearsal_close(Rehearsal *rehearsal);
