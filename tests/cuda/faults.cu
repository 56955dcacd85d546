// Each kernel has one planted fault. A comment on its line gives the kind that must be reported,
// and perhaps the buffer.
#include <cuda_pipeline.h>

// test copy n=100: read_past_end<<<1, 128>>>(x, y, n)
__global__ void read_past_end(const float *x, float *y, int n) {
    int i = threadIdx.x;
    if (i >= n) return;
    float next = x[i + 1]; // fault: out-of-bounds x
    y[i] = next;
}

// test copy n=100: write_past_end<<<1, 128>>>(x, y, n)
__global__ void write_past_end(const float *x, float *y, int n) {
    int i = threadIdx.x;
    if (i <= n) y[i] = x[i % n]; // fault: out-of-bounds y
}

// test copy n=64: shared_past_end<<<1, 64, 63 * 4>>>(x, y)
__global__ void shared_past_end(const float *x, float *y) {
    extern __shared__ float staged[];
    staged[threadIdx.x] = x[threadIdx.x]; // fault: out-of-bounds
    __syncthreads();
    y[threadIdx.x] = staged[63 - threadIdx.x];
}

// test copy n=64: misaligned<<<1, 8>>>(x, y)
__global__ void misaligned(const float *x, float4 *y) {
    y[threadIdx.x] = *(const float4 *)(x + 4 * threadIdx.x + 1); // fault: misaligned x
}

// test copy n=32: writes_input<<<1, 32>>>(x, y)
__global__ void writes_input(float *x, float *y) {
    y[threadIdx.x] = x[threadIdx.x];
    x[threadIdx.x] = 0; // fault: read-only x
}

// test copy n=64: unwritten_to_output<<<1, 64>>>(x, y)
__global__ void unwritten_to_output(const float *x, float *y) {
    __shared__ float tile[64];
    if (threadIdx.x < 63) tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = 2 * tile[63 - threadIdx.x]; // fault: unwritten
}

// test copy n=32: accumulates_unzeroed<<<1, 32>>>(x, y)
__global__ void accumulates_unzeroed(const float *x, float *y) {
    y[threadIdx.x] += x[threadIdx.x]; // fault: unwritten
}

// test copy n=32: unwritten_to_address<<<1, 32>>>(x, y)
__global__ void unwritten_to_address(const float *x, float *y) {
    __shared__ int order[32];
    if (threadIdx.x) order[threadIdx.x] = threadIdx.x;
    __syncthreads();
    float v = x[order[threadIdx.x] & 31]; // fault: unwritten
    y[threadIdx.x] = v;
}

// test copy n=32: unwritten_to_branch<<<1, 32>>>(x, y)
__global__ void unwritten_to_branch(const float *x, float *y) {
    __shared__ int wanted[32];
    if (threadIdx.x) wanted[threadIdx.x] = 1;
    __syncthreads();
    if (wanted[threadIdx.x]) y[threadIdx.x] = x[threadIdx.x]; // fault: unwritten
}

// test copy n=64: missing_barrier<<<1, 64>>>(x, y)
__global__ void missing_barrier(const float *x, float *y) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    y[threadIdx.x] = tile[threadIdx.x % 32]; // fault: shared-race tile
}

// test copy n=64: overwritten_too_soon<<<1, 64>>>(x, y)
__global__ void overwritten_too_soon(const float *x, float *y) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = tile[63 - threadIdx.x]; // fault: shared-race tile
    tile[threadIdx.x] = 0;
}

// test copy n=32: race_in_a_warp<<<1, 32>>>(x, y)
__global__ void race_in_a_warp(const float *x, float *y) {
    __shared__ float tile[32];
    tile[threadIdx.x] = x[threadIdx.x];
    y[threadIdx.x] = tile[threadIdx.x ^ 1]; // fault: shared-race
}

// test copy n=64: blocks_write_one_place<<<2, 32>>>(x, y)
__global__ void blocks_write_one_place(const float *x, float *y) {
    y[threadIdx.x] = x[blockIdx.x * 32 + threadIdx.x]; // fault: global-race y
}

// test shift n=65: shifts_in_place<<<2, 32>>>(x)
__global__ void shifts_in_place(float *x) {
    int i = blockIdx.x * 32 + threadIdx.x;
    x[i] = x[i + 1]; // fault: global-race x
}

// test copy n=64: barrier_not_reached<<<1, 64>>>(x, y)
__global__ void barrier_not_reached(const float *x, float *y) {
    if (threadIdx.x < 16) __syncthreads(); // fault: barrier
    y[threadIdx.x] = __shfl_xor_sync(0xffffffff, x[threadIdx.x], 16);
}

// test copy n=32: copy_not_awaited<<<1, 32>>>(x, y)
__global__ void copy_not_awaited(const float *x, float *y) {
    __shared__ float tile[32];
    __pipeline_memcpy_async(&tile[threadIdx.x], &x[threadIdx.x], 4);
    __pipeline_commit();
    __syncthreads();
    y[threadIdx.x] = tile[threadIdx.x]; // fault: async-copy
}

// test copy n=32: never_ends<<<1, 32>>>(x, y)
__global__ void never_ends(const float *x, float *y) {
    float v = x[threadIdx.x];
    while (v < 100) v = v / 2 + 1; // fault: endless
    y[threadIdx.x] = v;
}

// test copy n=128: last_thread_resets_counter<<<1, 128>>>(x, y)
__global__ void last_thread_resets_counter(const float *x, float *y) {
    __shared__ int counter;
    if (threadIdx.x == 0) counter = 0;
    __syncthreads();
    int slot = atomicAdd(&counter, 1);
    y[slot] = x[slot];
    if (threadIdx.x == 127) counter = 0; // fault: shared-race counter
}

// test copy n=32: into_next_array<<<1, 32>>>(x, y, n / 4)
__global__ void into_next_array(const float *x, float *y, int count) {
    float first[8], second[8];
    for (int i = 0; i < count; i++) second[i] = x[i];
    for (int i = 0; i <= count; i++) first[i] = x[i]; // fault: out-of-bounds
    y[threadIdx.x] = first[threadIdx.x % 8] + second[threadIdx.x / 4];
}

// test copy n=32: into_array_before<<<1, 32>>>(x, y, n / 4)
__global__ void into_array_before(const float *x, float *y, int count) {
    float first[8], second[8];
    for (int i = 0; i < count; i++) first[i] = x[i];
    for (int i = 0; i < count; i++) second[i] = x[i];
    y[threadIdx.x] =
        first[threadIdx.x % 8] + second[(int)threadIdx.x / 4 - 1]; // fault: out-of-bounds
}
