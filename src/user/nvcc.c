// nvcc compiles a small file that includes the user's. So the user's path never meets the shell
// that nvcc runs its tools with, and templates can be instantiated after it.
//
// A cache entry lists the hash and path of each file that was read, then a blank line and the PTX.
#include "user/nvcc.h"

#include "runtime/process.h"

#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define FLAGS "-ptx", "-lineinfo", "-w", "--expt-relaxed-constexpr", "--extended-lambda"
#define MAIN_FILE "launch.cu"
#define INSTANCE "kernfuse_instance_"

extern const char torch_stand_in[] __attribute__((visibility("hidden")));
extern const char torch_elements[] __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata\n"
        "torch_stand_in: .incbin \"user/torch_stand_in.cuh\"\n"
        ".byte 0\n"
        "torch_elements: .incbin \"user/torch_elements.cuh\"\n"
        ".byte 0\n"
        ".popsection");

// Each of these includes the stand-in.
static const char torch_headers[] =
    "torch/extension.h torch/torch.h torch/types.h torch/all.h torch/library.h torch/script.h "
    "torch/python.h torch/cuda.h ATen/ATen.h ATen/Dispatch.h ATen/AccumulateType.h ATen/Tensor.h "
    "ATen/OpMathType.h ATen/TensorUtils.h ATen/core/Tensor.h ATen/cuda/CUDAContext.h "
    "ATen/cuda/Exceptions.h ATen/cuda/CUDAUtils.h c10/cuda/CUDAGuard.h c10/cuda/CUDAStream.h "
    "c10/cuda/CUDAException.h c10/util/Half.h c10/util/BFloat16.h c10/util/Optional.h "
    "c10/util/Exception.h c10/macros/Macros.h c10/core/ScalarType.h pybind11/pybind11.h "
    "pybind11/stl.h ";

typedef struct {
    Arena *arena;
    const CudaSource *source;
    const char *main_text, *arch_flag, *folder;
    CacheKey key;
    char *ptx;
} Build;

static const char *main_text(Arena *arena, const CudaSource *source) {
    if (strpbrk(source->path, "\"\r\n"))
        fail(KF_BAD_INPUT, "%s: nvcc cannot take a path with a double quote or a line end in it",
             source->shown);
    Text text = {arena};
    text_printf(&text, "#include \"%s\"\n", source->path);
    for (int i = 0; i < source->instances.count; i++)
        text_printf(&text, "__device__ void *" INSTANCE "%d = (void *)%s;\n", i,
                    source->instances.items[i]);
    return text_string(&text);
}

static CacheKey key_of(const Build *build) {
    static const char *const flags[] = {FLAGS};
    static const char *const variables[] = {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS",
                                            "NVCC_CCBIN",         "CPATH",
                                            "CPLUS_INCLUDE_PATH", "PATH"};
    Process version = run_process(build->arena, (const char *[]){"nvcc", "--version", NULL}, "");
    if (!version.succeeded)
        fail(KF_UNSUPPORTED, "nvcc does not work: %s", (const char *)version.messages.data);
    Text text = {build->arena};
    text_printf(&text, "%s%s%s%s%s%s", (const char *)version.messages.data, build->arch_flag,
                build->main_text, torch_headers, torch_stand_in, torch_elements);
    for (int i = 0; i < COUNT_OF(flags); i++) text_printf(&text, "%s\n", flags[i]);
    for (int i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        text_printf(&text, "%s\n", value ? value : "");
    }
    return cache_key(text.chars, text.length);
}

// ---- The cache ----

// A file's line in an entry, or NULL if it cannot be read.
static const char *file_line(Arena *arena, const char *path) {
    Bytes contents = read_whole_file(arena, path, MAX_KERNEL_FILE_BYTES);
    if (!contents.data) return NULL;
    CacheKey hash = cache_key(contents.data, contents.size);
    return formatted(arena, "%016" PRIx64 "%016" PRIx64 " %s\n", hash.words[0], hash.words[1],
                     path);
}

static char *cached_ptx(const Build *build) {
    Bytes entry = cache_read(build->arena, build->key);
    if (!entry.data) return NULL;
    char *line = arena_string(build->arena, entry.data, entry.size);
    for (char *end; (end = strchr(line, '\n')) != line; line = end + 1) {
        const char *path = strchr(line, ' ');
        if (!end || !path || path > end) return NULL;
        const char *now =
            file_line(build->arena, arena_string(build->arena, path + 1, (size_t)(end - path - 1)));
        if (!now || strncmp(now, line, strlen(now)) != 0) return NULL;
    }
    return line + 1;
}

static bool changed_since(const char *path, struct timespec start) {
    struct stat facts;
    if (stat(path, &facts) != 0) return true;
    return facts.st_ctim.tv_sec != start.tv_sec ? facts.st_ctim.tv_sec > start.tv_sec
                                                : facts.st_ctim.tv_nsec >= start.tv_nsec;
}

// The next path of a rule for make, or "" at its end.
static const char *next_dependency(Arena *arena, const char **rule) {
    const char *at = *rule + strspn(*rule, " \t\n\\");
    char *path = arena_string(arena, at, strcspn(at, "\n")), *to = path;
    for (; *at && *at != ' ' && *at != '\n'; at++) {
        if (at[0] == '\\' && at[1] == ' ') at++;
        *to++ = *at;
    }
    *to = 0;
    *rule = at;
    return path;
}

// Nothing is kept if a file may have been edited while nvcc ran.
static void keep(const Build *build, const char *rule, struct timespec start) {
    Text entry = {build->arena};
    rule = rule ? strstr(rule, " : ") : NULL;
    if (!rule) return;
    rule += strlen(" : ");
    for (const char *path; *(path = next_dependency(build->arena, &rule));) {
        if (!strncmp(path, build->folder, strlen(build->folder))) continue;
        const char *line = file_line(build->arena, path);
        if (!line || changed_since(path, start)) return;
        text_printf(&entry, "%s", line);
    }
    text_printf(&entry, "\n%s", build->ptx);
    cache_write(build->arena, build->key, (Bytes){entry.chars, entry.length});
}

// ---- Compiling ----

static const char *inside(const Build *build, const char *name) {
    return formatted(build->arena, "%s/%s", build->folder, name);
}

static void write_inside(const Build *build, const char *name, const char *text) {
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));)
        mkdir(inside(build, arena_string(build->arena, name, (size_t)(slash - name))), S_IRWXU);
    const char *path = inside(build, name);
    FILE *file = fopen(path, "we");
    bool written = file && fputs(text, file) >= 0;
    if ((file && fclose(file)) || !written)
        fail(KF_NO_RESOURCES, "cannot write %s: %s", path, strerror(errno));
}

static _Noreturn void explain_failure(const Build *build, const char *messages) {
    if (strstr(messages, "nvcc fatal")) fail(KF_UNSUPPORTED, "nvcc does not work: %s", messages);
    const char *main_file = inside(build, MAIN_FILE);
    bool of_launch = !strncmp(messages, main_file, strlen(main_file));
    fail(KF_BAD_INPUT, "%s: %s:\n%s", build->source->shown,
         of_launch ? "a launch's kernel cannot be instantiated; give its full name and all its "
                     "template arguments"
                   : "it does not compile",
         messages);
}

static void compile(void *context) {
    Build *build = context;
    Arena *arena = build->arena;
    write_inside(build, MAIN_FILE, build->main_text);
    write_inside(build, "torch_stand_in.cuh", torch_stand_in);
    write_inside(build, "torch_elements.cuh", torch_elements);
    for (const char *name = torch_headers; *name; name = strchr(name, ' ') + 1)
        write_inside(build, arena_string(arena, name, strcspn(name, " ")),
                     "#include <torch_stand_in.cuh>\n");
    const char *output = inside(build, "out.ptx"), *rule = inside(build, "out.d");
    const char *words[] = {
        "nvcc", FLAGS,  build->arch_flag,         "-I", build->folder, "-MD", "-MF", rule,
        "-o",   output, inside(build, MAIN_FILE), NULL};
    struct timespec start;
    clock_gettime(CLOCK_REALTIME_COARSE, &start); // Files are stamped by this clock.
    Process nvcc = run_process(arena, words, "");
    if (!nvcc.succeeded) explain_failure(build, nvcc.messages.data);
    build->ptx = (char *)read_whole_file(arena, output, MAX_KERNEL_FILE_BYTES).data;
    if (!build->ptx) fail(KF_NO_RESOURCES, "cannot read nvcc's output: %s", strerror(errno));
    keep(build, read_whole_file(arena, rule, MAX_KERNEL_FILE_BYTES).data, start);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *where) {
    (void)facts, (void)kind, (void)where;
    remove(path);
    return 0;
}

static void compile_in_new_folder(Build *build) {
    enum { OPEN_FOLDERS = 4 };
    const char *temporary = getenv("TMPDIR");
    temporary = temporary && *temporary ? temporary : "/tmp";
    build->folder = mkdtemp((char *)formatted(build->arena, "%s/kernfuse-XXXXXX", temporary));
    if (!build->folder)
        fail(KF_NO_RESOURCES, "cannot make a folder in %s: %s", temporary, strerror(errno));
    kf_status status = attempt(compile, build);
    nftw(build->folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    propagate(status);
}

// Reads `.global .u64 kernfuse_instance_0 = NAME;`, and blanks that line.
static const char *take_instance(Arena *arena, char *ptx, int i) {
    const char *mark = formatted(arena, INSTANCE "%d = ", i);
    char *start = strstr(ptx, mark);
    if (!start) return "";
    char *name = start + strlen(mark);
    const char *result = arena_string(arena, name, strcspn(name, ";"));
    while (start > ptx && start[-1] != '\n') start--;
    memset(start, ' ', strcspn(start, "\n"));
    return result;
}

Ptx compile_cuda(Arena *arena, const CudaSource *source) {
    Build build = {arena, source, main_text(arena, source),
                   formatted(arena, "-arch=sm_%d%s", source->arch,
                             source->arch == 90 ? "a" : "")}; // wgmma needs it
    build.key = key_of(&build);
    build.ptx = cached_ptx(&build);
    bool cached = build.ptx;
    if (!cached) compile_in_new_folder(&build);
    const char **instances = NEW_ARRAY(arena, const char *, source->instances.count);
    for (int i = 0; i < source->instances.count; i++)
        instances[i] = take_instance(arena, build.ptx, i);
    return (Ptx){build.ptx, instances, cached};
}
