// Stands in for the CUDA part of PyTorch's headers, beside the real rest or its stand-in. It is
// included once for each header that a submission names, and adds the parts that the real one
// leads to. headers.py chooses them.

#include <cuda_runtime.h>

namespace c10::cuda {}
namespace at::cuda {
using namespace c10::cuda;
}

#if defined(KF_WANTS_CHECKS) && !defined(KF_HAS_CHECKS)
#define KF_HAS_CHECKS
#define C10_CUDA_CHECK(call) TORCH_CHECK((call) == cudaSuccess, "CUDA error in ", #call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#endif

#if defined(KF_WANTS_ATEN_CHECKS) && !defined(KF_HAS_ATEN_CHECKS)
#define KF_HAS_ATEN_CHECKS
#define AT_CUDA_CHECK C10_CUDA_CHECK
#endif

#if defined(KF_WANTS_DEVICES) && !defined(KF_HAS_DEVICES)
#define KF_HAS_DEVICES
namespace c10::cuda {
inline int current_device() { return 0; }
inline int device_count() { return 1; }
inline void set_device(int) {}
inline void device_synchronize() {}
} // namespace c10::cuda
#endif

#if defined(KF_WANTS_STREAMS) && !defined(KF_HAS_STREAMS)
#define KF_HAS_STREAMS
namespace c10::cuda {
struct CUDAStream {
    cudaStream_t handle = nullptr;
    operator cudaStream_t() const { return handle; }
    cudaStream_t stream() const { return handle; }
    int device_index() const { return 0; }
    void synchronize() const {}
};

inline CUDAStream getCurrentCUDAStream(int = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = -1) { return {}; }
inline CUDAStream getStreamFromPool(bool = false, int = -1) { return {}; }
inline void setCurrentCUDAStream(CUDAStream) {}
} // namespace c10::cuda
#endif

#if defined(KF_WANTS_GUARDS) && !defined(KF_HAS_GUARDS)
#define KF_HAS_GUARDS
namespace c10::cuda {
struct CUDAGuard {
    template <class... A> explicit CUDAGuard(const A &...) {}
    template <class T> void set_device(const T &) {}
    template <class T> void set_index(const T &) {}
};
using OptionalCUDAGuard = CUDAGuard;
using CUDAStreamGuard = CUDAGuard;
} // namespace c10::cuda
#endif

#if defined(KF_WANTS_PROPERTIES) && !defined(KF_HAS_PROPERTIES)
#define KF_HAS_PROPERTIES
namespace c10::cuda {
inline int warp_size() { return 32; }

inline cudaDeviceProp *getDeviceProperties(int) {
    static cudaDeviceProp facts;
    cudaGetDeviceProperties(&facts, 0);
    return &facts;
}
inline cudaDeviceProp *getCurrentDeviceProperties() { return getDeviceProperties(0); }
} // namespace c10::cuda
#endif

#if defined(KF_WANTS_ATOMICS) && !defined(KF_HAS_ATOMICS) && defined(__CUDACC__)
#define KF_HAS_ATOMICS
template <class T, class U> __device__ T gpuAtomicAdd(T *to, U value) {
#ifndef KF_WITHOUT_16_BITS
    if constexpr (std::is_same_v<T, c10::Half>)
        return atomicAdd(reinterpret_cast<__half *>(to), static_cast<__half>(T(value)));
    else if constexpr (std::is_same_v<T, c10::BFloat16>)
        return atomicAdd(reinterpret_cast<__nv_bfloat16 *>(to),
                         static_cast<__nv_bfloat16>(T(value)));
    else
#endif
        if constexpr (std::is_same_v<T, int64_t>)
        return atomicAdd(reinterpret_cast<unsigned long long *>(to), value);
    else
        return atomicAdd(to, T(value));
}
#endif
