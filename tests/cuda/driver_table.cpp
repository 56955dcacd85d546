// Compiles only if base/driver.h calls the driver and NVRTC as their own headers declare them.
// test_gpu_command.py writes the headers whose names begin with our_ and their_.
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <stddef.h>
#include <stdint.h>

#define _Alignas alignas
namespace ours {
#include "our_driver.h"
}

#include "our_constants.h"

#include <cuda.h>
#include <nvrtc.h>

#include "their_constants.h"

extern "C" CUresult cuCtxCreate_v2(CUcontext *, unsigned, CUdevice); // No longer in the header.

// The two are passed alike, and so is whatever they point to.
template <class A, class B> constexpr bool alike() {
    if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>)
        return alike<std::remove_cv_t<std::remove_pointer_t<A>>, std::remove_cv_t<std::remove_pointer_t<B>>>();
    else if constexpr (std::is_same_v<A, ours::CuPointer> && std::is_same_v<B, void *>)
        return true;
    else if constexpr (std::is_scalar_v<A> && std::is_scalar_v<B>)
        return sizeof(A) == sizeof(B) && !std::is_pointer_v<A> && !std::is_pointer_v<B> &&
               std::is_floating_point_v<A> == std::is_floating_point_v<B>;
    else
        return std::is_same_v<A, B> || (std::is_class_v<A> && std::is_class_v<B>);
}

template <class R, class S, class... A, class... B> constexpr bool alike(R (*)(A...), S (*)(B...)) {
    return alike<R, S>() && (alike<A, B>() && ...);
}

#define SAME_CALL(table, field, symbol) static_assert(alike(decltype(ours::table::field){}, decltype(&symbol){}));
#define SAME_DRIVER_CALL(field, symbol, parameters) SAME_CALL(Driver, field, symbol)
#define SAME_NVRTC_CALL(field, symbol, parameters) SAME_CALL(Nvrtc, field, symbol)
FOR_EACH_DRIVER_CALL(SAME_DRIVER_CALL)
FOR_EACH_HARDWARE_CALL(SAME_DRIVER_CALL)
FOR_EACH_NVRTC_CALL(SAME_NVRTC_CALL)

// A name that the header redirects would be an old version of its function in the library.
#define QUOTED(text) #text
#define SPELT(symbol) QUOTED(symbol)
#define CURRENT(field, symbol, parameters) static_assert(sizeof #symbol == sizeof SPELT(symbol));
FOR_EACH_DRIVER_CALL(CURRENT)
FOR_EACH_HARDWARE_CALL(CURRENT)

static_assert(sizeof(ours::CuTensorMap) == sizeof(CUtensorMap));
static_assert(sizeof(ours::CuPoolFacts) == sizeof(CUmemPoolProps));
static_assert(offsetof(ours::CuPoolFacts, handle_types) == offsetof(CUmemPoolProps, handleTypes));
static_assert(offsetof(ours::CuPoolFacts, location_type) == offsetof(CUmemPoolProps, location.type));
static_assert(offsetof(ours::CuPoolFacts, location) == offsetof(CUmemPoolProps, location.id));
