// mbarriers, bulk copies and st.async, as libcu++ spells them. The last kernels have planted
// faults.
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda/ptx>

namespace cg = cooperative_groups;
namespace ptx = cuda::ptx;
using Barrier = cuda::barrier<cuda::thread_scope_block>;
#pragma nv_diag_suppress static_var_with_dynamic_init

// An aligned size makes this a bulk copy, and a plain one a cp.async for each thread.
// test doubled n=2048: staged<<<2, 64>>>(x, y, true)
// test doubled n=2048: staged<<<2, 64>>>(x, y, false)
__global__ void staged(const float *x, float *y, bool in_bulk) {
    __shared__ alignas(16) float tile[256];
    __shared__ Barrier barrier;
    if (threadIdx.x == 0) init(&barrier, blockDim.x);
    __syncthreads();
    for (int first = 1024 * blockIdx.x; first < 1024 * (blockIdx.x + 1); first += 256) {
        if (in_bulk)
            cuda::memcpy_async(cg::this_thread_block(), tile, x + first,
                               cuda::aligned_size_t<16>(1024), barrier);
        else
            cuda::memcpy_async(cg::this_thread_block(), tile, x + first, 1024, barrier);
        barrier.arrive_and_wait();
        for (int i = 63 - threadIdx.x; i < 256; i += 64) y[first + i] = 2 * tile[i];
        barrier.arrive_and_wait();
    }
}

__device__ void start(uint64_t *barrier, uint32_t bytes) {
    if (threadIdx.x == 0) {
        ptx::mbarrier_init(barrier, 1);
        ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
        ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cluster, ptx::space_shared,
                                       barrier, bytes);
    }
    __cluster_barrier_arrive_relaxed();
    __cluster_barrier_wait();
}

__device__ void wait(uint64_t *barrier) {
    while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, barrier, 0))
        continue;
}

// Every warp sends its sum to every block of the cluster.
// test row_sum rows=3 n=256: sent<<<4 * rows, 64>>>(x, y)
__global__ void __cluster_dims__(4) sent(const float *x, float *y) {
    __shared__ float sums[8];
    __shared__ uint64_t barrier;
    cg::cluster_group cluster = cg::this_cluster();
    start(&barrier, sizeof sums);
    float sum = x[64 * blockIdx.x + threadIdx.x];
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    int lane = threadIdx.x % 32, slot = 2 * cluster.block_rank() + threadIdx.x / 32;
    if (lane < 4)
        ptx::st_async(cluster.map_shared_rank(sums + slot, lane), sum,
                      cluster.map_shared_rank(&barrier, lane));
    wait(&barrier);
    if (cluster.block_rank() != 3 || threadIdx.x != 40) return;
    sum = 0;
    for (float part : sums) sum += part;
    y[blockIdx.x / 4] = sum;
}

// Each block fetches half of the weights for both, and stores its row in bulk.
#define SCALE_ROW                                                                                  \
    __shared__ alignas(16) float weights[128], row[128];                                           \
    __shared__ uint64_t barrier;                                                                   \
    int half = 64 * cg::this_cluster().block_rank(), t = threadIdx.x;                              \
    start(&barrier, sizeof weights);                                                               \
    if (t == 0)                                                                                    \
        ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, weights + half, w + half, 256,   \
                           &barrier, 3);                                                           \
    wait(&barrier);                                                                                \
    row[t] = x[128 * blockIdx.x + t] * weights[t]
#define STORE_ROW                                                                                  \
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, y + 128 * blockIdx.x, row, 512)

// test scaled rows=4: multicast<<<rows, 128>>>(x, w, y)
__global__ void __cluster_dims__(2) multicast(const float *x, const float *w, float *y) {
    SCALE_ROW;
    ptx::fence_proxy_async();
    __syncthreads();
    if (t) return;
    STORE_ROW;
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
}

// test scaled rows=4: fenced_too_soon<<<rows, 128>>>(x, w, y)
__global__ void __cluster_dims__(2) fenced_too_soon(const float *x, const float *w, float *y) {
    ptx::fence_proxy_async();
    SCALE_ROW;
    __syncthreads();
    if (t == 0) STORE_ROW; // fault: proxy-fence row
}

// test scaled rows=4: reused_too_soon<<<rows, 128>>>(x, w, y)
__global__ void __cluster_dims__(2) reused_too_soon(const float *x, const float *w, float *y) {
    SCALE_ROW;
    ptx::fence_proxy_async();
    __syncthreads();
    if (t == 0)
        STORE_ROW, ptx::cp_async_bulk_commit_group(),
            ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    row[t] = 0; // fault: async-copy row
}
