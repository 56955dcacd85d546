#include "lanewise.h"

#include "runtime/host.h"

bool lanewise_lacks_f64;

Lanewise lanewise_compile(const Codegen *codegen, int lanes, int arity, const kf_dtype *operands,
                          LaneFormula formula, void *context) {
    Arena arena = {0};
    Target target = host_target();
    target.lacks_f64 = lanewise_lacks_f64;
    codegen->printer->restrict_target(&target);
    Kernel *kernel = kernel_new(&arena, &target);
    Val at = k_loop(k_int(kernel, 0), k_param(kernel, KF_I64), lanes), values[3] = {0};
    for (int i = 0; i < arity; i++)
        values[i] =
            k_convert(k_load(k_binding(kernel, operands[i], false), at, lanes, NULL), operands[i]);
    Val result = k_splat(formula(values, context), lanes);
    const Array *output = k_binding(kernel, result->type.dtype, true);
    k_store(output, at, k_convert(result, output->dtype), NULL);
    k_end(at);
    kernel_drop_dead(kernel);
    kernel = kernel_split_vectors(kernel, target.vector_bytes / 4);
    kernel_verify(kernel);
    bool cached;
    Lanewise lanewise = {code_acquire(&arena, codegen, kernel, &cached), arity, lanes};
    arena_free(&arena);
    return lanewise;
}

void lanewise_run(const Lanewise *lanewise, int64_t count, const void *const *operands,
                  void *result) {
    uint64_t slots[5] = {(uint64_t)count};
    for (int i = 0; i < lanewise->arity; i++) slots[1 + i] = (uintptr_t)operands[i];
    slots[1 + lanewise->arity] = (uintptr_t)result;
    lanewise->code->entry(slots);
}

void lanewise_free(Lanewise *lanewise) { code_release(lanewise->code); }
