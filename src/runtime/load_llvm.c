// LLVM in process: IR text to an object file with no IR passes, and that into an ORC JIT.
#include "runtime/code.h"

#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>

#include <pthread.h>
#include <string.h>

// They last as long as the process.
static char *host_triple, *host_cpu, *host_features;
static LLVMOrcLLJITRef jit; // made and used under the lock in code.c

static void start_once(void) {
    // The scheduler would pull interleaved vectors apart to save registers, which costs up to 40%
    // of a kernel's speed. LLVM has no switch for that but this one, for the whole process.
    LLVMParseCommandLineOptions(2, (const char *[]){"kernfuse", "-enable-misched=false"}, "");
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    host_triple = LLVMGetDefaultTargetTriple();
    host_cpu = LLVMGetHostCPUName();
    host_features = LLVMGetHostCPUFeatures();
}

static void start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_once);
}

// Turning a feature off turns off all that build on it.
static const char *features(Arena *arena, const Target *target) {
    const char *off = !strcmp(target->isa, "avx2")   ? ",-avx512f"
                      : !strcmp(target->isa, "sse2") ? ",-avx"
                                                     : "";
    return formatted(arena, "%s%s", host_features, off);
}

static const char *identity(Arena *arena, const Target *target) {
    start();
    unsigned major, minor, patch;
    LLVMGetVersion(&major, &minor, &patch);
    return formatted(arena, "%u.%u.%u %s %s %s", major, minor, patch, host_triple, host_cpu,
                     features(arena, target));
}

typedef struct {
    Arena *arena;
    const Target *target;
    const char *source;
    LLVMContextRef context;
    LLVMTargetMachineRef machine;
    LLVMMemoryBufferRef object;
    char *message;
    Bytes bytes;
} Job;

static void run_job(void *context) {
    Job *job = context;
    LLVMTargetRef machine_kind;
    LLVMModuleRef module; // The context owns it, and the parser takes the buffer.
    const char *wanted = features(job->arena, job->target);
    LLVMMemoryBufferRef source =
        LLVMCreateMemoryBufferWithMemoryRange(job->source, strlen(job->source), "kernel", true);
    if (LLVMParseIRInContext(job->context, source, &module, &job->message) ||
        LLVMGetTargetFromTriple(host_triple, &machine_kind, &job->message))
        fail(KF_INTERNAL, "internal error: LLVM says %s", job->message);
    LLVMSetTarget(module, host_triple);
    job->machine =
        LLVMCreateTargetMachine(machine_kind, host_triple, host_cpu, wanted,
                                LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
    if (LLVMTargetMachineEmitToMemoryBuffer(job->machine, module, LLVMObjectFile, &job->message,
                                            &job->object))
        fail(KF_INTERNAL, "internal error: LLVM says %s", job->message);
    size_t size = LLVMGetBufferSize(job->object);
    job->bytes = (Bytes){arena_copy(job->arena, LLVMGetBufferStart(job->object), size), size};
}

static Bytes compile(Arena *arena, const Target *target, const char *source) {
    start();
    Job job = {arena, target, source, LLVMContextCreate()};
    kf_status status = attempt(run_job, &job);
    if (job.message) LLVMDisposeMessage(job.message);
    if (job.object) LLVMDisposeMemoryBuffer(job.object);
    if (job.machine) LLVMDisposeTargetMachine(job.machine);
    LLVMContextDispose(job.context);
    propagate(status);
    return job.bytes;
}

static void unload(void *tracker) {
    LLVMConsumeError(LLVMOrcResourceTrackerRemove(tracker));
    LLVMOrcReleaseResourceTracker(tracker);
    // The JIT would keep the name of every kernel that it has ever had.
    LLVMOrcSymbolStringPoolClearDeadEntries(
        LLVMOrcExecutionSessionGetSymbolStringPool(LLVMOrcLLJITGetExecutionSession(jit)));
}

static void check(LLVMErrorRef error, LLVMOrcResourceTrackerRef tracker) {
    if (!error) return;
    char *message = LLVMGetErrorMessage(error);
    refuse(KF_NO_RESOURCES, "cannot load a kernel: %s", message);
    LLVMDisposeErrorMessage(message);
    if (tracker) unload(tracker);
    propagate(KF_NO_RESOURCES);
}

static void *load(Arena *arena, Bytes code, const char *symbol, Entry *entry) {
    (void)arena;
    start();
    if (!jit) check(LLVMOrcCreateLLJIT(&jit, NULL), NULL);
    LLVMOrcResourceTrackerRef tracker =
        LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(jit));
    LLVMMemoryBufferRef object =
        LLVMCreateMemoryBufferWithMemoryRangeCopy(code.data, code.size, symbol);
    check(LLVMOrcLLJITAddObjectFileWithRT(jit, tracker, object), tracker);
    LLVMOrcExecutorAddress address = 0;
    check(LLVMOrcLLJITLookup(jit, &address, symbol), tracker);
    *entry = (Entry)address; // NOLINT(performance-no-int-to-ptr)
    return tracker;
}

const Codegen llvm_codegen = {"llvm", &llvm_printer, identity, compile, load, unload};
