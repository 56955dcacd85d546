// CUB and cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>

namespace cg = cooperative_groups;

// test rms rows=3 n=1000: cub_rms<<<rows, 256>>>(x, y, n)
__global__ void cub_rms(const float *x, float *y, int n) {
    using Reduce = cub::BlockReduce<float, 256>;
    __shared__ Reduce::TempStorage storage;
    __shared__ float scale;
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += 256) sum += x[blockIdx.x * n + i] * x[blockIdx.x * n + i];
    sum = Reduce(storage).Sum(sum);
    if (threadIdx.x == 0) scale = rsqrtf(sum / n + 1e-6f);
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += 256) y[blockIdx.x * n + i] = x[blockIdx.x * n + i] * scale;
}

struct Larger {
    __device__ float operator()(float a, float b) const { return a > b ? a : b; }
};

// test row_max rows=4 n=77: cub_partial_max<<<rows, 128>>>(x, y, n)
__global__ void cub_partial_max(const float *x, float *y, int n) {
    using Reduce = cub::BlockReduce<float, 128, cub::BLOCK_REDUCE_RAKING>;
    __shared__ Reduce::TempStorage storage;
    float v = threadIdx.x < n ? x[blockIdx.x * n + threadIdx.x] : 0;
    v = Reduce(storage).Reduce(v, Larger(), n);
    if (threadIdx.x == 0) y[blockIdx.x] = v;
}

// test prefix rows=3 n=256: cub_scan<<<rows, 64>>>(x, y)
__global__ void cub_scan(const int *x, int *y) {
    using Load = cub::BlockLoad<int, 64, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Scan = cub::BlockScan<int, 64>;
    using Store = cub::BlockStore<int, 64, 4, cub::BLOCK_STORE_TRANSPOSE>;
    __shared__ union {
        Load::TempStorage load;
        Scan::TempStorage scan;
        Store::TempStorage store;
    } storage;
    int items[4];
    Load(storage.load).Load(x + blockIdx.x * 256, items);
    __syncthreads();
    Scan(storage.scan).InclusiveSum(items, items);
    __syncthreads();
    Store(storage.store).Store(y + blockIdx.x * 256, items);
}

// test before rows=2 n=128: cub_warp_scans<<<rows, 128>>>(x, y)
__global__ void cub_warp_scans(const float *x, float *y) {
    using Scan = cub::BlockScan<float, 128, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Scan::TempStorage storage;
    int i = blockIdx.x * 128 + threadIdx.x;
    Scan(storage).ExclusiveSum(x[i], y[i]);
}

// test row_sum rows=8 n=32: cub_warp_sum<<<rows / 4, 128>>>(x, y)
__global__ void cub_warp_sum(const double *x, double *y) {
    __shared__ cub::WarpReduce<double>::TempStorage storage[4];
    int i = blockIdx.x * 128 + threadIdx.x;
    double sum = cub::WarpReduce<double>(storage[threadIdx.x / 32]).Sum(x[i]);
    if (i % 32 == 0) y[i / 32] = sum;
}

// test row_sum rows=11 n=50: tile_sum<<<(rows + 3) / 4, 64>>>(x, y, rows, n)
__global__ void tile_sum(const double *x, double *y, int rows, int n) {
    auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    int row = blockIdx.x * tile.meta_group_size() + tile.meta_group_rank();
    if (row >= rows) return;
    double sum = 0;
    for (int i = tile.thread_rank(); i < n; i += tile.size()) sum += x[row * n + i];
    sum = cg::reduce(tile, sum, cg::plus<double>());
    if (tile.thread_rank() == 0) y[row] = sum;
}

// test positives n=300 --zero=out: coalesced_count<<<3, 128>>>(x, out, n)
__global__ void coalesced_count(const float *x, int *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n || x[i] <= 0) return;
    cg::coalesced_group active = cg::coalesced_threads();
    if (active.thread_rank() == 0) atomicAdd(out, active.size());
}
