// Elementwise kernels. A comment "test FUNCTION SIZES FLAGS: LAUNCHES" is one test, judged by that
// function of the .kf file of the same name.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cuda_runtime.h>
#include <vector>

// test add n=1000: add<<<(n + 255) / 256, 256>>>(x, y, out, n)
extern "C" __global__ void add(const float *x, const float *y, float *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] + y[i];
}

// test saxpy n=5003: saxpy<<<3, 96>>>(n, a, x, y)
__global__ void saxpy(size_t n, float a, const float *__restrict__ x, float *__restrict__ y) {
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        y[i] = a * x[i] + y[i];
}

// test relu n=4099: relu4<<<(n / 4 + 128) / 128, 128>>>(x, y, n)
__global__ void relu4(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n / 4) {
        float4 v = __ldg(reinterpret_cast<const float4 *>(x) + i);
        reinterpret_cast<float4 *>(y)[i] =
            make_float4(fmaxf(v.x, 0), fmaxf(v.y, 0), fmaxf(v.z, 0), fmaxf(v.w, 0));
    } else if (i == n / 4) {
        for (int j = 4 * i; j < n; j++) y[j] = fmaxf(x[j], 0);
    }
}

namespace ops::activation {
// test gelus n=777: ops::activation::gelus<<<7, 128>>>(x, exact, rough, n)
__global__ void gelus(const float *x, float *exact, float *rough, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float v = x[i];
    exact[i] = 0.5f * v * (1 + erff(v * (float)M_SQRT1_2));
    rough[i] = 0.5f * v * (1 + tanhf(0.7978845608f * (v + 0.044715f * v * v * v)));
}
} // namespace ops::activation

// test library n=600: library<<<5, 128>>>(x, soft, wave, power, n)
static __global__ void library(const float *x, float *soft, float *wave, float *power, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    soft[i] = x[i] > 20 ? x[i] : log1pf(expf(x[i]));
    wave[i] = sinf(x[i] * 65536) + cosf(x[i]); // The large arguments take sinf's slow path.
    power[i] = powf(fabsf(x[i]) + 0.5f, x[i]) / sqrtf(1 + x[i] * x[i]);
}

namespace {
// test fast n=500: fast<<<2, 256>>>(x, swish, mixed, n)
__global__ void fast(const float *x, float *swish, float *mixed, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float v = x[i], square = __fmaf_rn(v, v, 2);
    swish[i] = __fdividef(v, 1 + __expf(-v));
    mixed[i] = __logf(square) + __sinf(v / 2) + rsqrtf(square) + __frcp_rn(square) + __saturatef(v);
}
} // namespace

// test bias h=37 w=50: bias<<<dim3((w + 15) / 16, (h + 7) / 8), dim3(16, 8)>>>(x, b, y, h, w)
// test no_bias h=9 w=17: bias<<<dim3(2, 2, 1), dim3(16, 8)>>>(x, null, y, h, w)
__global__ void bias(const float *x, const float *b, float *y, int h, int w) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < h && column < w) y[row * w + column] = x[row * w + column] + (b ? b[column] : 1.0f);
}

// test channels_last c=3 h=5 w=7: to_nhwc<<<dim3(1, 2, c), dim3(8, 4, 1)>>>(x, y, c, h, w)
__global__ void to_nhwc(const float *x, float *y, short c, unsigned h, long w) {
    unsigned i = threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y, k = blockIdx.z;
    if (i < w && j < h) y[(j * w + i) * c + k] = x[(k * h + j) * w + i];
}

// test embedding v=50 n=21: embedding<<<n, 32>>>(table, ids, y, 48)
__global__ void embedding(const float *table, const int64_t *ids, float *y, int width) {
    for (int j = threadIdx.x; j < width; j += blockDim.x)
        y[blockIdx.x * width + j] = table[ids[blockIdx.x] * width + j];
}

// test leaky n=999: leaky<float, 4><<<(n + 511) / 512, 128>>>(x, y, 0.125f, n)
template <typename T, int ITEMS> __global__ void leaky(const T *x, T *y, T slope, int n) {
#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
        int i = (blockIdx.x * ITEMS + k) * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[i] > 0 ? x[i] : slope * x[i];
    }
}

// test twice_f32 n=100: twice<<<1, 128>>>(x, y, n)
__global__ void twice(const float *x, float *y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = 2 * x[threadIdx.x];
}

// test twice_i32 n=100: twice<<<1, 128>>>(x, y, n)
__global__ void twice(const int *x, int *y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] << 1;
}

// test negate n=70: negate<<<3, 32>>>(x, y, n)
template <typename T> __global__ void negate(const T *x, T *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = -x[i];
}

int main() {
    std::vector<double> host(70, 1.0);
    double *x, *y;
    cudaMalloc(&x, host.size() * sizeof(double));
    cudaMalloc(&y, host.size() * sizeof(double));
    cudaMemcpy(x, host.data(), host.size() * sizeof(double), cudaMemcpyHostToDevice);
    negate<<<3, 32>>>(x, y, 70);
    negate<<<3, 32>>>((float *)x, (float *)y, 70);
    std::printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
