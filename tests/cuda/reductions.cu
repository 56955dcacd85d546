// Shared-memory trees, shuffles, votes and atomics.
#include <cfloat>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr unsigned ALL = 0xffffffff;

__device__ __forceinline__ float warp_sum(float v) {
    for (int step = 16; step; step >>= 1) v += __shfl_xor_sync(ALL, v, step);
    return v;
}

__device__ float block_sum(float v) {
    __shared__ float parts[32];
    v = warp_sum(v);
    __syncthreads();
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = v;
    __syncthreads();
    return warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? parts[threadIdx.x % 32] : 0);
}

// test l2norm rows=5 n=1025: l2norm<<<rows, 256>>>(x, y, n)
__global__ void l2norm(const float *x, float *y, int n) {
    __shared__ float tree[256];
    x += blockIdx.x * n, y += blockIdx.x * n;
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += 256) sum += x[i] * x[i];
    tree[threadIdx.x] = sum;
    __syncthreads();
    for (int half = 128; half; half /= 2) {
        if (threadIdx.x < half) tree[threadIdx.x] += tree[threadIdx.x + half];
        __syncthreads();
    }
    for (int i = threadIdx.x; i < n; i += 256) y[i] = x[i] / sqrtf(tree[0]);
}

// test row_max rows=6 n=300: row_max<<<rows, 128, 128 * 4>>>(x, y, n)
__global__ void row_max(const float *x, float *y, int n) {
    extern __shared__ float tree[];
    int t = threadIdx.x;
    tree[t] = -FLT_MAX;
    for (int i = t; i < n; i += blockDim.x) tree[t] = fmaxf(tree[t], x[blockIdx.x * n + i]);
    for (int half = blockDim.x / 2; half >= 32; half /= 2) {
        __syncthreads();
        if (t < half) tree[t] = fmaxf(tree[t], tree[t + half]);
    }
    if (t >= 32) return;
    for (int half = 16; half; half /= 2) {
        __syncwarp();
        if (t < half) tree[t] = fmaxf(tree[t], tree[t + half]);
    }
    if (t == 0) y[blockIdx.x] = tree[0];
}

// test softmax_rows rows=7 n=333: online_softmax<<<(rows + 3) / 4, dim3(32, 4)>>>(x, y, rows, n)
__global__ void online_softmax(const float *x, float *y, int rows, int n) {
    int row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= rows) return;
    float top = -FLT_MAX, sum = 0;
    for (int i = threadIdx.x; i < n; i += 32) {
        float v = x[row * n + i], next = fmaxf(top, v);
        sum = sum * expf(top - next) + expf(v - next);
        top = next;
    }
    float peak = top;
    for (int step = 16; step; step /= 2) peak = fmaxf(peak, __shfl_down_sync(ALL, peak, step));
    peak = __shfl_sync(ALL, peak, 0);
    sum = warp_sum(sum * expf(top - peak));
    for (int i = threadIdx.x; i < n; i += 32) y[row * n + i] = expf(x[row * n + i] - peak) / sum;
}

// test normalize rows=4 n=700: layer_norm<<<rows, 128>>>(x, w, b, y, n, eps)
__global__ void layer_norm(const half *x, const half *w, const half *b, half *y, int n, float eps) {
    x += blockIdx.x * n, y += blockIdx.x * n;
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) sum += (float)x[i];
    float mean = block_sum(sum) / n;
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        squares += ((float)x[i] - mean) * ((float)x[i] - mean);
    float scale = rsqrtf(block_sum(squares) / n + eps);
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        y[i] = ((float)x[i] - mean) * scale * (float)w[i] + (float)b[i];
}

// test row_argmax rows=9 n=100: row_argmax<<<rows, 32>>>(x, y, n)
__global__ void row_argmax(const __nv_bfloat16 *x, long long *y, int n) {
    float best = -INFINITY;
    long long where = 0;
    for (int i = threadIdx.x; i < n; i += 32)
        if (float v = x[blockIdx.x * n + i]; v > best) best = v, where = i;
    for (int step = 16; step; step /= 2) {
        float other = __shfl_down_sync(ALL, best, step);
        long long there = __shfl_down_sync(ALL, where, step);
        if (other > best || (other == best && there < where)) best = other, where = there;
    }
    if (threadIdx.x == 0) y[blockIdx.x] = where;
}

// test column_min b=3 m=41 n=70: column_min<<<(b * n + 63) / 64, 64>>>(x, y, b, m, n)
__global__ void column_min(const float *x, float *y, int b, int m, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= b * n) return;
    float least = FLT_MAX;
    for (int j = 0; j < m; j++) least = fminf(least, x[(i / n * m + j) * n + i % n]);
    y[i] = least;
}

// test scan8 rows=12: scan8<<<rows / 4, 32>>>(x, y)
__global__ void scan8(const int *x, int *y) {
    int i = blockIdx.x * 32 + threadIdx.x, v = x[i];
    for (int step = 1; step < 8; step *= 2) {
        int before = __shfl_up_sync(ALL, v, step, 8);
        if (threadIdx.x % 8 >= step) v += before;
    }
    y[i] = v;
}

// test votes rows=20: votes<<<rows, 32>>>(x, count, some, every, same)
__global__ void votes(const int *x, int *count, bool *some, bool *every, int *same) {
    int i = blockIdx.x * 32 + threadIdx.x, v = x[i];
    unsigned positive = __ballot_sync(ALL, v > 0);
    bool any = __any_sync(ALL, v > 950), all = __all_sync(ALL, v > -950);
    same[i] = __popc(__match_any_sync(ALL, v & 3));
    if (threadIdx.x) return;
    count[blockIdx.x] = __popc(positive), some[blockIdx.x] = any, every[blockIdx.x] = all;
}

// test redux rows=10: redux<<<rows, 32>>>(x, total, least)
__global__ void redux(const int *x, int *total, int *least) {
    int v = x[blockIdx.x * 32 + threadIdx.x];
    unsigned positive = __ballot_sync(ALL, v > 0);
    int lowest = __reduce_min_sync(ALL, v);
    if (v > 0) { // Only the lanes in the mask come here.
        int sum = __reduce_add_sync(positive, v);
        if (threadIdx.x == __ffs(positive) - 1) total[blockIdx.x] = sum;
    }
    if (threadIdx.x == 0) least[blockIdx.x] = lowest;
    if (threadIdx.x == 0 && !positive) total[blockIdx.x] = 0;
}

// test count_positive rows=4: count_positive<<<rows, 96>>>(x, y)
__global__ void count_positive(const float *x, int *y) {
    y[blockIdx.x] = __syncthreads_count(x[blockIdx.x * 96 + threadIdx.x] > 0); // all the same value
}

// test dot n=3000 --zero=out: atomic_dot<<<6, 128>>>(x, y, out, n)
__global__ void atomic_dot(const float *x, const float *y, float *out, int n) {
    float sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        sum += x[i] * y[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) atomicAdd(out, sum);
}

// test histogram n=2000 --zero=bins: histogram<<<4, 128>>>(x, bins, n)
__global__ void histogram(const unsigned char *x, unsigned long long *bins, int n) {
    __shared__ unsigned own[16];
    if (threadIdx.x < 16) own[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&own[x[i] / 16], 1);
    __syncthreads();
    if (threadIdx.x < 16) atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}

// test largest n=500 --zero=out: swap_max<<<4, 128>>>(x, out, n)
__global__ void swap_max(const float *x, float *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, seen = 0, expected;
    if (i >= n) return;
    do {
        expected = seen;
        float larger = fmaxf(__int_as_float(expected), fabsf(x[i]));
        seen = atomicCAS((int *)out, expected, __float_as_int(larger));
    } while (seen != expected);
}

__device__ unsigned finished = 0;

// test total n=1000 --scratch=parts=8*4: last_block_done<<<8, 128>>>(x, parts, out, n)
__global__ void last_block_done(const float *x, volatile float *parts, float *out, int n) {
    __shared__ bool last;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = block_sum(i < n ? x[i] : 0);
    if (threadIdx.x == 0) {
        parts[blockIdx.x] = sum;
        __threadfence();
        last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (!last) return;
    sum = block_sum(threadIdx.x < gridDim.x ? parts[threadIdx.x] : 0);
    if (threadIdx.x == 0) *out = sum;
}

// test total n=999 --scratch=p=32: partial<<<8, 128>>>(x, p, n); partial<<<1, 32>>>(p, out, 8)
__global__ void partial(const float *x, float *parts, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = block_sum(i < n ? x[i] : 0);
    if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}
