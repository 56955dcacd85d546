#include "runtime/replay.h"

#include <string.h>

typedef struct {
    Replays *replays;
    GpuCall call;
    void (*launch)(void *call);
    bool queued;
} Request;

static CacheKey key_of(const GpuCall *call) {
    const Plan *plan = call->variant->plan;
    const Graph *graph = plan->graph;
    uint64_t words[1 + graph->args.count + plan->lots.count + plan->pool.symbol_count];
    size_t count = 0;
    words[count++] = call->variant->serial;
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        words[count++] =
            arg->role == KF_SCALAR ? scalar_bits(arg, &call->args[a]) : call->tensors[a];
    }
    for (int i = 0; i < plan->lots.count; i++) words[count++] = call->lots[i];
    for (int i = 0; i < plan->pool.symbol_count; i++) words[count++] = (uint64_t)call->sizes[i];
    return cache_key((const char *)words, count * sizeof words[0]);
}

// On a stream of our own, since the default stream cannot be captured.
static void capture(Request *request, CuReplay *made) {
    const Gpu *gpu = request->call.device->state;
    const Driver *driver = gpu->driver;
    CuStream *stream = &request->replays->capturing;
    if (!*stream)
        gpu_check(gpu, driver->stream_create(stream, CU_STREAM_NON_BLOCKING), "make a stream");
    GpuCall call = request->call;
    call.stream = *stream;
    gpu_check(gpu, driver->begin_capture(*stream, CU_CAPTURE_RELAXED), "capture a graph");
    kf_status status = attempt(request->launch, &call);
    CuGraph graph = NULL;
    CuReplay replay = NULL;
    CuResult result = driver->end_capture(*stream, &graph);
    if (status == KF_OK && result == CU_SUCCESS)
        result = driver->graph_instantiate(&replay, graph, 0);
    if (graph) driver->graph_destroy(graph);
    propagate(status);
    gpu_check(gpu, result, "capture a graph");
    *made = replay;
}

static void replay_if_seen(void *context) {
    Request *request = context;
    Replays *replays = request->replays;
    const Gpu *gpu = request->call.device->state;
    CacheKey key = key_of(&request->call);
    Replay *oldest = replays->kept;
    for (Replay *replay = replays->kept; replay < replays->kept + KEPT_REPLAYS; replay++) {
        if (replay->used < oldest->used) oldest = replay;
        if (memcmp(&replay->key, &key, sizeof key) != 0) continue;
        replay->used = ++replays->clock;
        if (!replay->graph) capture(request, &replay->graph);
        gpu_check(gpu, gpu->driver->replay(replay->graph, request->call.stream), "launch a graph");
        request->queued = true;
        return;
    }
    if (oldest->graph) gpu->driver->replay_destroy(oldest->graph); // Its queued work still runs.
    *oldest = (Replay){key, NULL, ++replays->clock};
}

// A graph is no quicker than one launch, and a caller's own capture takes the launches themselves.
static bool pays(const GpuCall *call) {
    const Gpu *gpu = call->device->state;
    int launches = 0, capturing = 0;
    EACH (stage, call->variant->plan->stages) launches += stage->launch.phases;
    return launches > 1 && gpu->driver->is_capturing(call->stream, &capturing) == CU_SUCCESS &&
           !capturing;
}

void replay_or_launch(Replays *replays, const GpuCall *call, void (*launch)(void *call)) {
    Request request = {replays, *call, launch};
    if (pays(call)) {
        CuCaptureMode mode = CU_CAPTURE_RELAXED; // Another thread may be capturing.
        const Driver *driver = ((const Gpu *)call->device->state)->driver;
        driver->exchange_capture_mode(&mode);
        pthread_mutex_lock(&replays->lock);
        kf_status status = attempt(replay_if_seen, &request);
        pthread_mutex_unlock(&replays->lock);
        driver->exchange_capture_mode(&mode);
        propagate(status);
    }
    if (!request.queued) launch(&request.call);
}
