// The launches of a call that has been seen before, as one CUDA graph.
//
// A graph holds addresses and sizes, so it serves only calls that agree in all of them. Hosts with
// a caching allocator soon repeat theirs, and nothing has to be copied into fixed buffers.
#pragma once

#include "runtime/gpu.h"

enum { KEPT_REPLAYS = 256 };

typedef struct {
    CacheKey key;
    CuReplay graph; // NULL until the call comes again
    uint64_t used;
} Replay;

// Zeroed, with its lock initialised.
typedef struct {
    pthread_mutex_t lock;
    CuStream capturing;
    uint64_t clock;
    Replay kept[KEPT_REPLAYS];
} Replays;

// Queues what `launch` would, which takes the call and uses its stream. The context is current.
void replay_or_launch(Replays *replays, const GpuCall *call, void (*launch)(void *call));
