// Matrix products, from a thread per element to tensor cores.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda;

// test batched s=3 m=9 k=31 n=20: naive<<<dim3(1, m, s), 32>>>(a, b, c, m, k, n)
__global__ void naive(const float *a, const float *b, float *c, int m, int k, int n) {
    int row = blockIdx.z * m + blockIdx.y, column = threadIdx.x;
    if (column >= n) return;
    float sum = 0;
    for (int i = 0; i < k; i++) sum += a[row * k + i] * b[(blockIdx.z * k + i) * n + column];
    c[row * n + column] = sum;
}

// test product m=67 k=131 n=53: tiled<<<dim3(2, 3), dim3(32, 32)>>>(a, b, c, m, k, n)
extern "C" __global__ void tiled(const float *a, const float *b, float *c, int m, int k, int n) {
    __shared__ float as[32][32], bs[32][32];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 32 + y, column = blockIdx.x * 32 + x;
    float sum = 0;
    for (int at = 0; at < k; at += 32) {
        as[y][x] = row < m && at + x < k ? a[row * k + at + x] : 0;
        bs[y][x] = at + y < k && column < n ? b[(at + y) * n + column] : 0;
        __syncthreads();
        for (int i = 0; i < 32; i++) sum += as[y][i] * bs[i][x];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

// test product m=64 k=40 n=96: register_tiled<<<dim3(n / 32, m / 32), 64>>>(a, b, c, k, n)
__global__ void __launch_bounds__(64)
    register_tiled(const float *a, const float *b, float *c, int k, int n) {
    __shared__ __align__(16) float as[8][32], bs[8][32];
    int t = threadIdx.x, x = t % 8 * 4, y = t / 8 * 4;
    a += blockIdx.y * 32 * k, b += blockIdx.x * 32, c += blockIdx.y * 32 * n + blockIdx.x * 32;
    float sums[4][4] = {};
    for (int at = 0; at < k; at += 8) {
        float4 v = *(const float4 *)&a[t / 2 * k + at + t % 2 * 4];
        for (int j = 0; j < 4; j++) as[t % 2 * 4 + j][t / 2] = (&v.x)[j];
        *(float4 *)&bs[t / 8][x] = *(const float4 *)&b[(at + t / 8) * n + x];
        __syncthreads();
        for (int i = 0; i < 8; i++)
            for (int r = 0; r < 4; r++)
                for (int s = 0; s < 4; s++) sums[r][s] += as[i][y + r] * bs[i][x + s];
        __syncthreads();
    }
    for (int r = 0; r < 4; r++)
        *(float4 *)&c[(y + r) * n + x] = {sums[r][0], sums[r][1], sums[r][2], sums[r][3]};
}

template <typename T, typename Layout>
__device__ void wmma_tile(const T *a, const T *b, float *c, int k, int n) {
    constexpr bool by_rows = std::is_same_v<Layout, wmma::row_major>;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, T, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, T, Layout> right;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
    int row = blockIdx.y * 16, column = blockIdx.x * 16;
    wmma::fill_fragment(sum, 0);
    for (int at = 0; at < k; at += 16) {
        wmma::load_matrix_sync(left, a + row * k + at, k);
        wmma::load_matrix_sync(right, b + (by_rows ? at * n + column : column * k + at),
                               by_rows ? n : k);
        wmma::mma_sync(sum, left, right, sum);
    }
    if (!by_rows)
        for (float &element : sum.x) element = fmaxf(element, 0);
    wmma::store_matrix_sync(c + row * n + column, sum, n, wmma::mem_row_major);
}

// test of_halves m=32 k=64 n=48: wmma_f16<<<dim3(n / 16, m / 16), 32>>>(a, b, c, k, n)
__global__ void wmma_f16(const half *a, const half *b, float *c, int k, int n) {
    wmma_tile<half, wmma::row_major>(a, b, c, k, n);
}

// test linear_relu m=32 k=48 n=32: wmma_bf16<<<dim3(n / 16, m / 16), 32>>>(a, b, c, k, n)
__global__ void wmma_bf16(const nv_bfloat16 *a, const nv_bfloat16 *b, float *c, int k, int n) {
    wmma_tile<nv_bfloat16, wmma::col_major>(a, b, c, k, n);
}

// test of_halves m=32 k=48 n=24: mma_f16<<<dim3(n / 8, m / 16), 32>>>(a, b, c, k, n)
__global__ void mma_f16(const half *a, const half *b, float *c, int k, int n) {
    __shared__ __align__(16) half as[16][16], bs[16][8];
    int t = threadIdx.x, row = blockIdx.y * 16, column = blockIdx.x * 8;
    float d[4] = {};
    for (int at = 0; at < k; at += 16) {
        *(uint4 *)&as[t / 2][t % 2 * 8] = *(const uint4 *)&a[(row + t / 2) * k + at + t % 2 * 8];
        if (t < 16) *(uint4 *)bs[t] = *(const uint4 *)&b[(at + t) * n + column];
        __syncwarp();
        unsigned x[4], y[2];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                     : "r"((unsigned)__cvta_generic_to_shared(&as[t % 16][t / 16 * 8])));
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(y[0]), "=r"(y[1])
                     : "r"((unsigned)__cvta_generic_to_shared(bs[t % 16])));
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                     : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
        __syncwarp();
    }
    for (int i = 0; i < 4; i++) c[(row + t / 4 + i / 2 * 8) * n + column + t % 4 * 2 + i % 2] = d[i];
}
