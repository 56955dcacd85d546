#include "kernel/math.h"

Val math_expand(Op op, Val a, Val b) {
    (void)a, (void)b;
    if (op == OP_REM || (op >= OP_POW && op != OP_SQRT))
        fail(KF_UNSUPPORTED, "%s has no expansion", op_info[op].name);
    return NULL;
}
