// Narrow floats, doubles and integers.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <stdint.h>

#define INDEX(i, n)                                                                                \
    int i = blockIdx.x * blockDim.x + threadIdx.x;                                                 \
    if (i >= (n)) return

// test halves n=1002: halves<<<4, 128>>>(x, y, fused, larger, n / 2)
__global__ void halves(const half2 *x, const half2 *y, half2 *fused, half2 *larger, int pairs) {
    INDEX(i, pairs);
    fused[i] = __hfma2(x[i], y[i], x[i]);
    larger[i] = __hmax2(__habs2(x[i]), __hneg2(__hadd2(x[i], y[i])));
}

// test half_gate n=300: half_gate<<<3, 128>>>(x, y, out, 0.25, n)
__global__ void half_gate(const half *x, const half *y, half *out, float scale, int n) {
    INDEX(i, n);
    out[i] = __hgt(x[i], y[i]) ? x[i] * y[i] : __float2half(__half2float(y[i]) * scale);
}

// test swiglu n=2048: swiglu<<<n / 8 / 64, 64>>>(gate, up, y, n / 8)
__global__ void swiglu(const uint4 *gate, const uint4 *up, uint4 *y, int packs) {
    INDEX(i, packs);
    uint4 g = gate[i], u = up[i], result;
    for (int k = 0; k < 4; k++) {
        float2 a = __bfloat1622float2(reinterpret_cast<__nv_bfloat162 *>(&g)[k]);
        float2 b = __bfloat1622float2(reinterpret_cast<__nv_bfloat162 *>(&u)[k]);
        reinterpret_cast<__nv_bfloat162 *>(&result)[k] =
            __floats2bfloat162_rn(a.x / (1 + expf(-a.x)) * b.x, a.y / (1 + expf(-a.y)) * b.y);
    }
    y[i] = result;
}

// test bf16_pairs n=514: bf16_pairs<<<3, 128>>>(x, y, product, total, n / 2)
__global__ void bf16_pairs(const __nv_bfloat162 *x, const __nv_bfloat162 *y,
                           __nv_bfloat162 *product, __nv_bfloat162 *total, int pairs) {
    INDEX(i, pairs);
    product[i] = __hmul2(x[i], y[i]);
    total[i] = __hadd2(x[i], y[i]);
}

// test to_fp8 n=1000: to_fp8<<<4, 256>>>(x, fine, wide, n)
__global__ void to_fp8(const float *x, __nv_fp8_e4m3 *fine, __nv_fp8_e5m2 *wide, int n) {
    INDEX(i, n);
    fine[i] = __nv_fp8_e4m3(x[i] * x[i] * x[i] * 32); // from subnormal to saturated
    wide[i] = __nv_fp8_e5m2(x[i]);
}

// test from_fp8 n=600: from_fp8<<<3, 128>>>(x, y, scale, n / 2)
__global__ void from_fp8(const __nv_fp8x2_e4m3 *x, float2 *y, float scale, int pairs) {
    INDEX(i, pairs);
    float2 v = static_cast<float2>(x[i]);
    y[i] = make_float2(v.x * scale, v.y * scale);
}

// test doubles n=400: doubles<<<4, 128>>>(x, y, whole, shift, n)
__global__ void doubles(const double *x, double *y, long long *whole, double shift, int n) {
    INDEX(i, n);
    y[i] = exp(x[i]) / sqrt(x[i] * x[i] + shift) + log(fabs(x[i]) + shift);
    whole[i] = (long long)floor(x[i] * 1e12);
}

// test divide n=500: divide<<<4, 128>>>(a, b, quotient, rest, wide, n)
__global__ void divide(const int *a, const int *b, int *quotient, int *rest, int64_t *wide, int n) {
    INDEX(i, n);
    int divisor = b[i] | 1;
    quotient[i] = a[i] / divisor + a[i] / 7;
    rest[i] = a[i] % divisor + min(a[i], abs(b[i]));
    wide[i] = (int64_t)a[i] * 123456789012 / divisor;
}

// test bits n=300: bits<<<3, 128>>>(x, ones, swapped, rotated, high, n)
__global__ void bits(const uint32_t *x, int *ones, uint32_t *swapped, uint32_t *rotated,
                     uint32_t *high, int n) {
    INDEX(i, n);
    ones[i] = __popc(__brev(x[i])) + 100 * __clz(x[i]);
    swapped[i] = __byte_perm(x[i], 0, 0x0123);
    rotated[i] = __funnelshift_l(x[i], x[i], 5);
    high[i] = __umulhi(x[i], 40503u);
}

// test quantize n=700: quantize<<<6, 128>>>(x, q, positive, n)
__global__ void quantize(const float *x, int8_t *q, bool *positive, int n) {
    INDEX(i, n);
    q[i] = (int8_t)max(-128, min(127, __float2int_rn(x[i] * 64)));
    positive[i] = x[i] > 0;
}

// test nibbles n=200: nibbles<<<2, 128>>>(q, y, n)
__global__ void nibbles(const uint8_t *q, half2 *y, int n) {
    INDEX(i, n);
    y[i] = __halves2half2(__int2half_rn((q[i] & 15) - 8), __int2half_rn((q[i] >> 4) - 8));
}

// test dot4 n=150: dot4<<<2, 128>>>(a, b, y, n)
__global__ void dot4(const int *a, const int *b, int *y, int n) {
    INDEX(i, n);
    y[i] = __dp4a(a[i], b[i], 3);
}
