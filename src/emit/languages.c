// The table of the languages that kernels can be printed in.
#include "emit/emit.h"

const Language languages[] = {
    {&c_printer},
    {&llvm_printer},
    {&ptx_printer, "sm_"},
    {0},
};
