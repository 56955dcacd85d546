// CUDA C++, for nvcc and for NVRTC.
#include "emit/family.h"

const char cuda_vector[] =
    "// One thread's vector, aligned so that it moves in accesses of up to 16 bytes.\n"
    "template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {\n"
    "    T lanes[N];\n"
    "    __device__ T &operator[](int lane) { return lanes[lane]; }\n"
    "};\n";
const char cuda_load[] =
    "template <int N, typename T> __device__ inline Vec<T, N> load(const T *from) {\n"
    "    return *reinterpret_cast<const Vec<T, N> *>(from);\n"
    "}\n";

// nvcc takes the store of a struct apart if its first member is a constant.
static const char store[] =
    "template <int bytes> struct Word { typedef uint4 Type; };\n"
    "template <> struct Word<8> { typedef uint2 Type; };\n"
    "template <> struct Word<4> { typedef unsigned Type; };\n"
    "template <> struct Word<2> { typedef unsigned short Type; };\n"
    "\n"
    "template <int N, typename T> __device__ inline void store(T *to, Vec<T, N> value) {\n"
    "    typedef typename Word<alignof(Vec<T, N>)>::Type Whole;\n"
    "    Whole words[sizeof value / sizeof(Whole)];\n"
    "    memcpy(words, &value, sizeof value);\n"
    "    #pragma unroll\n"
    "    for (unsigned i = 0; i < sizeof value / sizeof(Whole); i++)\n"
    "        reinterpret_cast<Whole *>(to)[i] = words[i];\n"
    "}\n";

// NVRTC comes without headers, so there a narrow float is given the little that it needs.
#define NARROW(header, type, ptx, widen, narrow, widening)                                         \
    {type " " widen " " narrow,                                                                    \
     "#ifndef __CUDACC_RTC__\n"                                                                    \
     "#include <" header ">\n"                                                                     \
     "#else // NVRTC has no headers.\n"                                                            \
     "struct " type " { unsigned short bits; };\n"                                                 \
     "__device__ inline float " widen "(" type " x) {\n"                                           \
     "    float y;\n"                                                                              \
     "    asm(\"" widening ";\" : \"=f\"(y) : \"h\"(x.bits));\n"                                   \
     "    return y;\n"                                                                             \
     "}\n"                                                                                         \
     "__device__ inline " type " " narrow "(float x) {\n"                                          \
     "    " type " y;\n"                                                                           \
     "    asm(\"cvt.rn." ptx ".f32 %0, %1;\" : \"=h\"(y.bits) : \"f\"(x));\n"                      \
     "    return y;\n"                                                                             \
     "}\n"                                                                                         \
     "#endif\n"}

#define EXTREME(name)                                                                              \
    {name "_or_nan", "__device__ inline float " name "_or_nan(float a, float b) {\n"               \
                     "    asm(\"" name ".NaN.f32 %0, %0, %1;\" : \"+f\"(a) : \"f\"(b));\n"         \
                     "    return a;\n"                                                             \
                     "}\n"}

static const Helper helpers[] = {
    NARROW("cuda_fp16.h", "__half", "f16", "__half2float", "__float2half_rn", "cvt.f32.f16 %0, %1"),
    NARROW("cuda_bf16.h", "__nv_bfloat16", "bf16", "__bfloat162float", "__float2bfloat16_rn",
           "mov.b32 %0, {0, %1}"),
    {"INFINITY", "#ifndef INFINITY\n#define INFINITY __int_as_float(0x7f800000)\n#endif\n"},
    {"TensorMap", "// What cuTensorMapEncodeTiled fills in.\n"
                  "struct alignas(64) TensorMap { unsigned long long words[16]; };\n"},
    {"Vec", cuda_vector},
    {"load", cuda_load},
    {"store", store},
    {"bit_cast",
     "template <typename To, typename From> __device__ inline To bit_cast(From from) {\n"
     "    To to;\n"
     "    memcpy(&to, &from, sizeof to);\n"
     "    return to;\n"
     "}\n"},
    EXTREME("min"),
    EXTREME("max"),
    {"lane_in_warp", "__device__ inline int lane_in_warp() {\n"
                     "    int lane;\n"
                     "    asm(\"mov.u32 %0, %%laneid;\" : \"=r\"(lane));\n"
                     "    return lane;\n"
                     "}\n"},
    {"cluster_sync", "__device__ inline void cluster_sync() {\n"
                     "    __cluster_barrier_arrive();\n"
                     "    __cluster_barrier_wait();\n"
                     "}\n"},
    {0},
};

const char *cuda_vector_type(Writer *w, Type type) {
    return formatted(w->arena, "Vec<%s, %d>", scalar_type(w, type.dtype), type.lanes);
}

void print_cuda_head(Writer *w, const char *name) {
    const Kernel *kernel = w->kernel;
    Words params = {0};
    EACH (param, kernel->params)
        PUSH(
            w->arena, params,
            param->array && param->array->is_map
                ? formatted(w->arena, "const __grid_constant__ TensorMap %s", param_name(w, *param))
                : param_declaration(w, *param));
    const char *cluster =
        kernel->cluster_size > 1
            ? formatted(w->arena, " __cluster_dims__(%d, 1, 1)", kernel->cluster_size)
            : "";
    print_signature(w,
                    formatted(w->arena, "extern \"C\" __global__ void __launch_bounds__(%d)%s %s",
                              block_threads(kernel), cluster, name),
                    params);
}

// A product that names its rounding is never contracted, so sums can stay plain.
static const Dialect cuda = {
    "CUDA",
    "// Generated by kernfuse.\n",
    helpers,
    .reserved = "shared_memory fmaf fabsf floorf ceilf truncf rintf",
    .types = {CUDA_TYPES, [KF_F16] = "__half", [KF_BF16] = "__nv_bfloat16"},
    .long_suffix = "ll",
    .infinity = "INFINITY",
    .unroll = "#pragma unroll",
    .bitcast = "bit_cast<$T>($0)",
    .widen = {[KF_F16] = "__half2float($0)", [KF_BF16] = "__bfloat162float($0)"},
    .narrow = {[KF_F16] = "__float2half_rn($0)", [KF_BF16] = "__float2bfloat16_rn($0)"},
    .real_ops = {[OP_MUL] = "__$dmul_rn($0, $1)",
                 [OP_DIV] = "__$ddiv_rn($0, $1)",
                 [OP_SQRT] = "__$dsqrt_rn($0)",
                 REAL_FUNCTIONS("", "$f"),
                 [OP_MIN] = "min_or_nan($0, $1)",
                 [OP_MAX] = "max_or_nan($0, $1)",
                 [OP_EXP2] = "exp2f($0)"},
    cuda_vector_type,
    print_cuda_head,
    print_gpu_array,
    print_cuda_inst,
    .gpu = {CUDA_SPELLINGS, .shared = "__shared__ __align__(16) $T $0",
            .dynamic_shared = "extern __shared__ __align__(1024) unsigned char shared_memory[]",
            .positions = {"threadIdx.$0", "blockIdx.$0", "$2", "gridDim.$0", "lane_in_warp()"},
            .barriers = {"__syncthreads()", "cluster_sync()", "__cluster_barrier_arrive_relaxed()",
                         "__cluster_barrier_wait()"},
            .fence = "__threadfence()", .trap = "__trap()",
            .exchanges = {BOTH_WIDTHS("__shfl_sync(~0u, $0, $1)"),
                          BOTH_WIDTHS("__shfl_xor_sync(~0u, $0, $1)")},
            .atomic = BOTH_WIDTHS("atomic$2($0, $1)"),
            .atomic_names = {[OP_ADD] = "Add",
                             [OP_MIN] = "Min",
                             [OP_MAX] = "Max",
                             [OP_AND] = "And",
                             [OP_OR] = "Or",
                             [OP_XOR] = "Xor"},
            .swap = BOTH_WIDTHS("atomicCAS($0, $1, $2)"),
            .real_add = {"atomicAdd($0, $1)", "atomicAdd($0, $1)"}},
};

static void restrict_target(Target *target) { target->has_streaming = false; }

static void print_file(Text *text, int count, const NamedKernel *kernels) {
    print_family(&cuda, text, count, kernels);
}

const Printer cuda_printer = {"cuda", restrict_target, print_file};
