// The C++ types that kernels take, as dtypes.
#include "user/launch.h"

#include <string.h>

static const CudaType types[] = {
    {"float", KF_F32, 1},
    {"float2", KF_F32, 2},
    {"float3", KF_F32, 3},
    {"float4", KF_F32, 4},
    {"double", KF_F64, 1},
    {"double2", KF_F64, 2},
    {"half,__half,at::Half,c10::Half", KF_F16, 1},
    {"half2,__half2", KF_F16, 2},
    {"nv_bfloat16,__nv_bfloat16,at::BFloat16,c10::BFloat16", KF_BF16, 1},
    {"nv_bfloat162,__nv_bfloat162", KF_BF16, 2},
    {"__nv_fp8_e4m3", KF_F8E4M3, 1},
    {"__nv_fp8_e5m2", KF_F8E5M2, 1},
    {"bool", KF_BOOL, 1},
    {"char,signed char,int8_t", KF_I8, 1},
    {"unsigned char,uint8_t", KF_U8, 1},
    {"short,int16_t", KF_I16, 1},
    {"unsigned short,uint16_t", KF_U16, 1},
    {"int,int32_t", KF_I32, 1},
    {"int2", KF_I32, 2},
    {"int4", KF_I32, 4},
    {"unsigned,unsigned int,uint32_t", KF_U32, 1},
    {"uint2", KF_U32, 2},
    {"uint4", KF_U32, 4},
    {"long,long long,int64_t", KF_I64, 1},
    {"unsigned long,unsigned long long,uint64_t,size_t", KF_U64, 1},
};

const CudaType *cuda_type(const char *name) {
    for (int i = 0; i < COUNT_OF(types); i++) {
        for (const char *at = types[i].names; *at; at += *at == ',') {
            size_t length = strcspn(at, ",");
            if (length == strlen(name) && !strncmp(at, name, length)) return &types[i];
            at += length;
        }
    }
    return NULL;
}
