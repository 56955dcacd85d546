// The table of the languages that kernels can be printed in.
#include "emit/emit.h"

const Language languages[] = {
    {&c_printer},
    {&llvm_printer},
    {&ptx_printer, "sm_"},
    {&cuda_printer, "sm_"},
    {&hip_printer, "gfx"},
    {&metal_printer, "apple"},
    {&opencl_printer, "cl"},
    {0},
};
