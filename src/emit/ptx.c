// PTX: the module, its kernels' parameters, control flow, and what threads do together.
#include "emit/ptx.h"

#include "kernel/native.h"

// ---- Threads ----

static void position(Asm *p, Val inst) {
    static const char *const names[] = {"tid", "ctaid", "ntid", "nctaid"};
    ENSURE(dtype_size(inst->type.dtype) == 4);
    Operand result = asm_define(p, inst)[0] = asm_register(p, KF_U32);
    if (inst->imm == POSITION_LANE)
        PTX(p, "mov.u32 %s, %%laneid", result);
    else
        PTX(p, "mov.u32 %s, %%%s.%c", result, names[inst->imm / 3], (int)('x' + inst->imm % 3));
}

static void barrier(Asm *p, Barrier which) {
    if (which == BARRIER_BLOCK) PTX(p, "%s", "bar.sync 0");
    if (which == BARRIER_CLUSTER || which == BARRIER_ARRIVE)
        PTX(p, "barrier.cluster.arrive%s.aligned", which == BARRIER_ARRIVE ? ".relaxed" : "");
    if (which == BARRIER_CLUSTER || which == BARRIER_ARRIVED)
        PTX(p, "%s", "barrier.cluster.wait.aligned");
}

// The instruction moves 32 bits.
static Operand exchanged(Asm *p, Val inst, kf_dtype dtype, Operand value) {
    value = asm_held(p, dtype, value);
    Operand result = asm_register(p, dtype);
    if (dtype_size(dtype) == 4) {
        PTX(p, "shfl.sync.%s.b32 %s, %s, %s, 31, -1", inst->imm == EXCHANGE_XOR ? "bfly" : "idx",
            result, value, asm_lanes(p, inst->args[1])[0]);
        return result;
    }
    Operand low = asm_register(p, KF_U32);
    if (dtype == KF_BOOL) {
        PTX(p, "selp.b32 %s, 1, 0, %s", low, value);
        PTX(p, "setp.ne.u32 %s, %s, 0", result, exchanged(p, inst, KF_U32, low));
    } else if (dtype_size(dtype) < 4) {
        PTX(p, "cvt.u32.u16 %s, %s", low, value);
        PTX(p, "cvt.u16.u32 %s, %s", result, exchanged(p, inst, KF_U32, low));
    } else {
        Operand high = asm_register(p, KF_U32);
        PTX(p, "mov.b64 {%s, %s}, %s", low, high, value);
        low = exchanged(p, inst, KF_U32, low);
        PTX(p, "mov.b64 %s, {%s, %s}", result, low, exchanged(p, inst, KF_U32, high));
    }
    return result;
}

static void exchange(Asm *p, Val inst) {
    Operand *result = asm_define(p, inst);
    for (int lane = 0; lane < inst->type.lanes; lane++)
        result[lane] = exchanged(p, inst, inst->type.dtype, asm_lanes(p, inst->args[0])[lane]);
}

// ---- Control ----

static void print_block(Asm *p, const Block *block);

static void define_registers(Asm *p, Val value) {
    Operand *lanes = asm_define(p, value);
    for (int lane = 0; lane < value->type.lanes; lane++)
        lanes[lane] = asm_register(p, value->type.dtype);
}

// The joins take operand `side`. Carries take it through copies, since one may read another.
static void assign_joins(Asm *p, Val control, int side) {
    VEC(Operand) sources = {0};
    EACH (join, control->joins) {
        for (int lane = 0; lane < (*join)->type.lanes; lane++) {
            Operand from = asm_lanes(p, (*join)->args[side])[lane];
            bool clashes = control->kind == I_LOOP && side;
            PUSH(p->arena, sources, clashes ? asm_copy(p, (*join)->type.dtype, from) : from);
        }
    }
    const Operand *from = sources.items;
    EACH (join, control->joins)
        for (int lane = 0; from && lane < (*join)->type.lanes; lane++)
            PTX(p, "mov.%s %s, %s", asm_bits((*join)->type.dtype), asm_lanes(p, *join)[lane],
                *from++);
}

// Schedules have chosen how far to unroll, and with that how many registers to spend.
static void print_loop(Asm *p, Val loop) {
    int label = p->labels++;
    const char *type = asm_type(loop->type.dtype);
    Operand index = asm_copy(p, loop->type.dtype, asm_lanes(p, loop->args[0])[0]),
            more = asm_register(p, KF_BOOL), end = asm_lanes(p, loop->args[1])[0];
    asm_define(p, loop)[0] = index;
    assign_joins(p, loop, 0);
    PTX(p, "setp.lt.%s %s, %s, %s", type, more, index, end);
    PTX(p, "@!%s bra $done%d", more, label);
    text_printf(p->text, "$loop%d:\n    .pragma \"nounroll\";\n", label);
    print_block(p, loop->body);
    assign_joins(p, loop, 1);
    PTX(p, "add.%s %s, %s, %s", type, index, index, asm_lanes(p, loop->args[2])[0]);
    PTX(p, "setp.lt.%s %s, %s, %s", type, more, index, end);
    if (loop->args[3]) PTX(p, "and.pred %s, %s, %s", more, more, asm_lanes(p, loop->args[3])[0]);
    PTX(p, "@%s bra $loop%d", more, label);
    text_printf(p->text, "$done%d:\n", label);
}

static void print_branch(Asm *p, Val branch) {
    int label = p->labels++;
    bool two_sides = branch->orelse->insts.count || branch->joins.count;
    PTX(p, "@!%s bra $%s%d", asm_lanes(p, branch->args[0])[0], two_sides ? "else" : "done", label);
    print_block(p, branch->body);
    assign_joins(p, branch, 0);
    if (two_sides) text_printf(p->text, "    bra $done%d;\n$else%d:\n", label, label);
    print_block(p, branch->orelse);
    assign_joins(p, branch, 1);
    text_printf(p->text, "$done%d:\n", label);
}

static void print_block(Asm *p, const Block *block) {
    EACH (next, block->insts) {
        Val inst = *next;
        EACH (join, inst->joins) define_registers(p, *join);
        switch (inst->kind) {
        case I_OP: asm_op(p, inst); break;
        case I_LOOP: print_loop(p, inst); break;
        case I_IF: print_branch(p, inst); break;
        case I_POSITION: position(p, inst); break;
        case I_BARRIER: barrier(p, (Barrier)inst->imm); break;
        case I_EXCHANGE: exchange(p, inst); break;
        case I_NATIVE: asm_native(p, inst); break;
        case I_FENCE: PTX(p, "%s", "fence.acq_rel.gpu"); break;
        default: (inst->array ? asm_access : asm_vector)(p, inst);
        }
    }
}

// ---- Kernels ----

static void print_params(Asm *p, Text *head, const char *name) {
    for (int i = 0; i < p->kernel->params.count; i++) {
        Param param = p->kernel->params.items[i];
        if (param.array && param.array->is_map) {
            Operand address = p->bases[param.array->id] = asm_register(p, KF_U64);
            text_printf(head, "%s\n    .param .align 64 .b8 %s_param_%d[128]", i ? "," : "", name,
                        i);
            PTX(p, "mov.u64 %s, %s_param_%d", address, name, i);
            PTX(p, "cvta.param.u64 %s, %s", address, address);
            continue;
        }
        kf_dtype dtype = param.array ? KF_U64 : param.scalar->type.dtype;
        const char *type = formatted(
            p->arena, "%c%d", dtype == KF_F32 || dtype == KF_F64 ? 'f' : 'u', dtype_bits(dtype));
        Operand value = asm_register(p, dtype);
        text_printf(head, "%s\n    .param .%s %s_param_%d", i ? "," : "", type, name, i);
        PTX(p, "ld.param.%s %s, [%s_param_%d]", type, value, name, i);
        if (param.array) PTX(p, "cvta.to.global.u64 %s, %s", value, value);
        *(param.array ? &p->bases[param.array->id] : asm_define(p, param.scalar)) = value;
    }
}

// PTX is ASCII.
static void print_comment(Text *text, const char *comment) {
    for (const char *at = comment; at && *at; at += *at == '\n') {
        text_printf(text, "// ");
        for (; *at && *at != '\n'; at++)
            text_printf(text, "%c", *at >= ' ' && *at <= '~' ? *at : '?');
        text_printf(text, "\n");
    }
}

static void print_kernel(Text *text, NamedKernel named) {
    const Kernel *kernel = kernel_unroll(named.kernel, text->arena);
    Arena *arena = text->arena;
    Text body = {arena};
    Asm p = {&body,
             arena,
             kernel,
             NEW_ARRAY(arena, Operand *, kernel->value_count),
             NEW_ARRAY(arena, Operand, kernel->arrays.count),
             NEW_ARRAY(arena, Operand *, kernel->arrays.count)};
    text_printf(text, "\n");
    print_comment(text, named.comment);
    text_printf(text, ".visible .entry %s(", named.name);
    print_params(&p, text, named.name);
    const int *size = kernel->block_size;
    text_printf(text, ")\n.reqntid %d, %d, %d\n", size[0], MAX(size[1], 1), MAX(size[2], 1));
    if (kernel->cluster_size > 1)
        text_printf(text, ".explicitcluster\n.reqnctapercluster %d, 1, 1\n", kernel->cluster_size);
    text_printf(text, "{\n");
    asm_arrays(&p, text);
    print_block(&p, kernel->root);
    static const kf_dtype classes[REGISTER_CLASSES] = {KF_BOOL, KF_U16, KF_U32, KF_U64};
    for (int i = 0; i < REGISTER_CLASSES; i++)
        if (p.registers[i])
            text_printf(text, "    .reg .%s %%%c<%d>;\n", asm_bits(classes[i]), asm_letters[i],
                        p.registers[i]);
    text_printf(text, "\n%s    ret;\n}\n", text_string(&body));
}

// The first version that allows as many bytes of parameters as the kernel has.
static int version_for_params(const Kernel *kernel) {
    enum { USUAL_BYTES = 4096, MOST_BYTES = 32764 };
    int bytes = 0;
    EACH (param, kernel->params) {
        bool is_map = param->array && param->array->is_map;
        int size = is_map ? 128 : param->array ? 8 : dtype_size(param->scalar->type.dtype);
        int alignment = MIN(size, 64);
        bytes = (bytes + alignment - 1) / alignment * alignment + size;
    }
    if (bytes > MOST_BYTES)
        fail(KF_UNSUPPORTED, "a kernel's tensors, sizes and strides take %d bytes; CUDA allows %d",
             bytes, MOST_BYTES);
    return bytes > USUAL_BYTES ? 81 : 0;
}

static void print_file(Text *text, int count, const NamedKernel *kernels) {
    const Target *target = count ? kernels[0].kernel->target : gpu_chips;
    bool dynamic = false, own = false;
    int version = target->ptx_version;
    for (int i = 0; i < count; i++) {
        int needed = version_for_params(kernels[i].kernel);
        version = MAX(version, needed);
        dynamic |= kernel_dynamic_shared(kernels[i].kernel) > 0;
        own |= kernel_needs_own_chip(kernels[i].kernel);
    }
    text_printf(text,
                "// Generated by kernfuse.\n.version %d.%d\n.target sm_%d%s\n.address_size 64\n",
                version / 10, version % 10, target->generation, own ? "a" : "");

    if (dynamic) text_printf(text, "\n.extern .shared .align 1024 .b8 kf$shared[];\n");
    for (int i = 0; i < count; i++) print_kernel(text, kernels[i]);
}

static void restrict_target(Target *target) { (void)target; }

const Printer ptx_printer = {"ptx", restrict_target, print_file};
