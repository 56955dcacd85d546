// The system's C compiler (CC, or else `cc`): C text to a shared object, and that into the process.
// Files pass through memory, so no folder has to be writable or executable.
#include "runtime/code.h"

#include "runtime/process.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_WORDS = 24 };

static const char *compiler(void) {
    const char *name = getenv("CC");
    return name && *name ? name : "cc";
}

static const char *isa_flag(const Target *target) {
    if (!strcmp(target->isa, "avx512")) return "-march=x86-64-v4";
    return !strcmp(target->isa, "avx2") ? "-march=x86-64-v3" : "-O2";
}

static Process run_compiler(Arena *arena, const char *const *words, const char *input) {
    // The shell splits CC into words, as make does. The rest are passed as they are.
    const char *argv[MAX_WORDS] = {"/bin/sh", "-c", "exec ${CC:-cc} \"$@\"", "sh"};
    for (int i = 0; words[i]; i++) argv[4 + i] = words[i];
    Process process = run_process(arena, argv, input);
    if (!process.succeeded && words[0] && !strcmp(words[0], "--version"))
        fail(KF_UNSUPPORTED,
             "there is no C compiler '%s' (CC names another). On Debian or Ubuntu: sudo apt-get "
             "install build-essential",
             compiler());
    if (!process.succeeded)
        fail(KF_UNSUPPORTED, "the C compiler '%s' failed (CC names another): %s", compiler(),
             (const char *)process.messages.data);
    return process;
}

#define FLAGS "-O2", "-fPIC", "-shared", "-fno-math-errno", "-fno-trapping-math", "-w"

static const char *identity(Arena *arena, const Target *target) {
    static _Thread_local char name[256], version[256]; // Asking takes milliseconds.
    if (strncmp(name, compiler(), sizeof name) != 0) {
        Bytes answer = run_compiler(arena, (const char *[]){"--version", NULL}, "").messages;
        strncpy(version, answer.data, sizeof version - 1);
        strncpy(name, compiler(), sizeof name - 1);
    }
    return formatted(arena, "%s %s %s %s", compiler(), version, target->isa, isa_flag(target));
}

static Bytes compile(Arena *arena, const Target *target, const char *source) {
    const char *words[] = {FLAGS, isa_flag(target), "-x",  "c", "-",
                           "-o",  PROCESS_OUTPUT,   "-lm", NULL};
    return run_compiler(arena, words, source).output;
}

// The loader knows a library by its path, and descriptors are reused, so each load spells its
// path differently: with the bits of a counter as "./" and "/".
static void *load(Arena *arena, Bytes code, const char *symbol, Entry *entry) {
    static uint64_t loads; // under the lock in code.c
    Text path = {arena};
    text_printf(&path, "/proc/self/fd/");
    for (uint64_t rest = ++loads; rest; rest >>= 1) text_printf(&path, "%s", rest & 1 ? "./" : "/");
    int file = memory_file(code);
    text_printf(&path, "%d", file);
    void *library = dlopen(path.chars, RTLD_NOW);
    close(file);
    if (!library) fail(KF_NO_RESOURCES, "cannot load a kernel: %s", dlerror());
    *entry = (Entry)dlsym(library, symbol);
    if (*entry) return library;
    dlclose(library);
    fail(KF_NO_RESOURCES, "cannot load a kernel: it has no entry point");
}

static void unload(void *library) { dlclose(library); }

const Codegen cc_codegen = {"cc", &c_printer, identity, compile, load, unload};
