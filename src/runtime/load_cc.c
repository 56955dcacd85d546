// The system's C compiler (CC, or else `cc`): C text to a shared object, and that into the process.
// Files pass through memory, so no folder has to be writable or executable.
#include "runtime/code.h"

#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { INPUT, MESSAGES, OUTPUT, FILES, MAX_WORDS = 24 };

static const char *compiler(void) {
    const char *name = getenv("CC");
    return name && *name ? name : "cc";
}

static const char *isa_flag(const Target *target) {
    if (!strcmp(target->isa, "avx512")) return "-march=x86-64-v4";
    return !strcmp(target->isa, "avx2") ? "-march=x86-64-v3" : "-O2";
}

static int memory_file(Bytes contents) {
    int file = memfd_create("kernfuse", MFD_CLOEXEC);
    if (file >= 0 && pwrite(file, contents.data ? contents.data : "", contents.size, 0) ==
                         (ssize_t)contents.size)
        return file;
    int cause = errno;
    if (file >= 0) close(file);
    fail(KF_NO_RESOURCES, "cannot make a file in memory: %s", strerror(cause));
}

static Bytes contents_of(Arena *arena, int file) {
    struct stat facts;
    if (fstat(file, &facts) != 0)
        fail(KF_NO_RESOURCES, "cannot read a compiler's output: %s", strerror(errno));
    char *data = arena_alloc(arena, (size_t)facts.st_size + 1, 1);
    return (Bytes){data, (size_t)MAX(pread(file, data, (size_t)facts.st_size, 0), 0)};
}

typedef struct {
    Arena *arena;
    const char *const *words;
    const char *input;
    int files[FILES], wanted;
    Bytes result;
} Command;

static void execute(void *context) {
    Command *command = context;
    int *files = command->files, status = 0;
    for (int i = 0; i < FILES; i++)
        files[i] = memory_file((Bytes){command->input, i == INPUT ? strlen(command->input) : 0});
    // The shell splits CC into words, as make does. The rest are passed as they are.
    const char *argv[MAX_WORDS] = {"sh", "-c", "exec ${CC:-cc} \"$@\" 2>&1", "sh"};
    for (int i = 0; command->words[i]; i++) argv[4 + i] = command->words[i];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < FILES; i++)
        posix_spawn_file_actions_adddup2(&actions, files[i], i == OUTPUT ? 3 : i);
    pid_t child;
    int error = posix_spawn(&child, "/bin/sh", &actions, NULL, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error) fail(KF_NO_RESOURCES, "cannot start the C compiler: %s", strerror(error));
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    if (status != 0)
        fail(KF_UNSUPPORTED, "the C compiler '%s' failed (CC names another): %s", compiler(),
             (const char *)contents_of(command->arena, files[MESSAGES]).data);
    command->result = contents_of(command->arena, files[command->wanted]);
}

static Bytes run_compiler(Arena *arena, const char *const *words, const char *input, int wanted) {
    Command command = {arena, words, input, {-1, -1, -1}, wanted};
    kf_status status = attempt(execute, &command);
    for (int i = 0; i < FILES; i++)
        if (command.files[i] >= 0) close(command.files[i]);
    propagate(status);
    return command.result;
}

#define FLAGS "-O2", "-fPIC", "-shared", "-fno-math-errno", "-fno-trapping-math", "-w"

static const char *identity(Arena *arena, const Target *target) {
    static _Thread_local char name[256], version[256]; // Asking takes milliseconds.
    if (strncmp(name, compiler(), sizeof name) != 0) {
        Bytes answer = run_compiler(arena, (const char *[]){"--version", NULL}, "", MESSAGES);
        strncpy(version, answer.data, sizeof version - 1);
        strncpy(name, compiler(), sizeof name - 1);
    }
    return formatted(arena, "%s %s %s %s", compiler(), version, target->isa, isa_flag(target));
}

static Bytes compile(Arena *arena, const Target *target, const char *source) {
    const char *words[] = {FLAGS, isa_flag(target),  "-x",  "c", "-",
                           "-o",  "/proc/self/fd/3", "-lm", NULL};
    return run_compiler(arena, words, source, OUTPUT);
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
