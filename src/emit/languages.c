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

ParamPlace *param_places(Arena *arena, const Printer *printer, const Kernel *kernel) {
    ParamPlace *places = NEW_ARRAY(arena, ParamPlace, kernel->params.count + 1);
    for (int i = 0; i < kernel->params.count; i++) places[i].index = i;
    if (printer->place) printer->place(kernel, places);
    return places;
}
