// Clusters through cooperative groups. The kernels at the end each have one planted fault.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

// Each block keeps an eighth of a row, and reads the others' sums.
// test l2norm rows=2 n=65535: spread<<<8 * rows, 1024, 8192 * 4>>>(x, y, n)
__global__ void __cluster_dims__(8) spread(const float *x, float *y, int n) {
    extern __shared__ float part[];
    __shared__ float sums[32];
    cg::cluster_group cluster = cg::this_cluster();
    int row = blockIdx.x / cluster.num_blocks(), first = cluster.block_rank() * 8192;
    int count = min(8192, n - first);
    float sum = 0;
    for (int i = threadIdx.x; i < count; i += 1024) {
        part[i] = x[row * n + first + i];
        sum += part[i] * part[i];
    }
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    cluster.sync();
    sum = 0;
    for (int rank = 0; rank < 8; rank++)
        sum += cluster.map_shared_rank(sums, rank)[threadIdx.x % 32];
    auto token = cluster.barrier_arrive();
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    for (int i = threadIdx.x; i < count; i += 1024) y[row * n + first + i] = part[i] / sqrtf(sum);
    cluster.barrier_wait(std::move(token));
}

// test histogram n=3001 --zero=bins: spread_bins<<<8, 96>>>(x, bins, n)
__global__ void __cluster_dims__(4) spread_bins(const unsigned char *x, int *bins, int n) {
    __shared__ int own[16];
    cg::cluster_group cluster = cg::this_cluster();
    if (threadIdx.x < 16) own[threadIdx.x] = 0;
    cluster.sync();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(cluster.map_shared_rank(own, x[i] / 64) + x[i] / 4 % 16, 1);
    cluster.sync();
    if (threadIdx.x < 16)
        atomicAdd(bins + 16 * cluster.block_rank() + threadIdx.x, own[threadIdx.x]);
}

// A cluster of 2 x 2 tiles, each of which goes to the block across the diagonal.
// test transposed rows=32 n=48: swap_tiles<<<dim3(n / 8, rows / 8), dim3(8, 8)>>>(x, y, rows, n)
__global__ void __cluster_dims__(2, 2) swap_tiles(const float *x, float *y, int rows, int n) {
    __shared__ float tile[8][9];
    cg::cluster_group cluster = cg::this_cluster();
    dim3 own = cluster.block_index(), corner = cg::this_grid().cluster_index();
    float *other = cluster.map_shared_rank(&tile[threadIdx.x][threadIdx.y], 2 * own.x + own.y);
    if (cluster.query_shared_rank(other) != 2 * own.x + own.y) __trap();
    cluster.sync();
    *other = x[(8 * blockIdx.y + threadIdx.y) * n + 8 * blockIdx.x + threadIdx.x];
    cluster.sync();
    int row = 16 * corner.x + 8 * own.y + threadIdx.y,
        column = 16 * corner.y + 8 * own.x + threadIdx.x;
    y[row * rows + column] = tile[threadIdx.y][threadIdx.x];
}

#define PAIR                                                                                       \
    __shared__ float own[32];                                                                      \
    cg::cluster_group cluster = cg::this_cluster();                                                \
    float *other = cluster.map_shared_rank(own, cluster.block_rank() ^ 1);                         \
    int t = threadIdx.x, i = 32 * blockIdx.x + t

// test copy n=128: too_early<<<4, 32>>>(x, y)
__global__ void __cluster_dims__(2) too_early(const float *x, float *y) {
    PAIR;
    other[t] = x[i ^ 32]; // fault: absent-block own
    cluster.sync();
    y[i] = own[t];
}

// test copy n=128: too_late<<<4, 32>>>(x, y)
__global__ void __cluster_dims__(2) too_late(const float *x, float *y) {
    PAIR;
    own[t] = x[i ^ 32];
    cluster.sync();
    y[i] = other[t]; // fault: absent-block own
}

// test copy n=128: only_its_block<<<4, 32>>>(x, y)
__global__ void __cluster_dims__(2) only_its_block(const float *x, float *y) {
    PAIR;
    cluster.sync();
    other[t] = x[i ^ 32];
    __syncthreads();
    y[i] = own[t]; // fault: shared-race own
    cluster.sync();
}

// test copy n=128: relaxed<<<4, 32>>>(x, y)
__global__ void __cluster_dims__(2) relaxed(const float *x, float *y) {
    PAIR;
    own[t] = x[i ^ 32];
    __cluster_barrier_arrive_relaxed();
    __cluster_barrier_wait();
    y[i] = other[t]; // fault: shared-race own
    cluster.sync();
}
