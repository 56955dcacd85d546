// Somebody's own kernels on a device: load them, give them buffers, launch, and fetch the results.
#pragma once

#include "kernel/target.h"
#include "user/signature.h"

typedef struct {
    const char *name;
    kf_role role;     // KF_INPUT is read-only, and KF_OUTPUT starts unwritten
    kf_tensor tensor; // with no data, it is scratch space: never copied, and starts unwritten
    bool zeroed;      // an output or scratch space that starts as zeros
    bool poisoned;    // an output whose data is copied in, though it counts as unwritten
    size_t fence;     // bytes on either side of the data that travel with it, both ways
    CuPointer pointer;
} DeviceBuffer;

// Start with `Session session = {arena}` and session_choose, and end with session_close whatever
// happens.
typedef struct {
    Arena *arena;
    const Driver *driver;
    int ordinal;        // of the GPU
    const Target *chip; // that the simulator presents as, or NULL for one that takes any PTX
    CuContext context;  // its own, since a fault on a GPU is the end of a context
    CuContext reader;   // on a GPU: the simulator's, which holds the kernels' signatures
    CuModule signatures;
    bool faulted;
    const char *source_path; // absolute, as line information has it
    bool cached;             // nvcc did not have to run
    const char *ptx;
    CuModule module;
    const char **instances;    // the names in the PTX of launches with template arguments
    Arena bound;               // holds the rest, until session_unbind
    VEC(KernelCall) calls;     // one for each launch
    VEC(DeviceBuffer) buffers; // which operands refer to
} Session;

static inline bool session_is_simulated(const Session *session) {
    return session->driver == &sim_driver;
}

// `device` is "sim" or "cuda", perhaps with a colon and more.
void session_choose(Session *session, const char *device);
// Loads a `.cu` or `.ptx` file, with the templates that `launches` name.
void session_load(Session *session, const char *path, const Launches *launches);
// Loads other text for the same kernels, which must outlive its use. If that fails, the old stays.
void session_replace_ptx(Session *session, const char *ptx);
// Finds each launch's kernel.
void session_resolve(Session *session, const Launches *launches);
// Frees the buffers and forgets the launches.
void session_unbind(Session *session);
// Allocates `buffers` on first use, and puts each in its starting state.
void session_upload(Session *session);
// Runs a launch to its end. On the simulator, a KF_FAULT leaves its report in sim_fault().
void session_launch(Session *session, const KernelCall *call);
// Runs all the launches that many times over, and waits only at the end.
void session_repeat(Session *session, int times);
// Copies the outputs and the updated buffers to their tensors.
void session_download(const Session *session);
void session_close(Session *session);

// PTX with the same kernels and parameters, which do nothing.
const char *empty_entries(Arena *arena, const char *ptx);

// ---- On the simulator only ----

// For later launches. If `sample` is not 0, at most that many of `launch`'s blocks run: the first,
// the last, and others at random.
void session_configure(Session *session, SimOptions options, const LaunchLine *launch,
                       uint64_t sample, uint64_t seed);
// For each of the buffer's elements, whether all of it has been written.
uint8_t *session_written(const Session *session, const DeviceBuffer *buffer);
