// The files that the command reads and writes.
#include "cli/command.h"

#include "base/spelling.h"
#include "data/formats.h"
#include "data/replace.h"
#include "lang/lexer.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Work on one open file.
typedef struct {
    Arena *arena;
    const char *path;
    NamedTensor *tensors;
    int count;
    FILE *file;
} Transfer;

static FILE *open_to_read(const char *path) {
    struct stat status;
    if (!stat(path, &status) && S_ISDIR(status.st_mode))
        fail(KF_BAD_INPUT, "%s: it is a folder", path);
    FILE *file = fopen(path, "rb");
    if (!file) fail(KF_BAD_INPUT, "%s: %s", path, strerror(errno));
    return file;
}

static void with_file(void (*reader)(void *), Transfer transfer) {
    transfer.file = open_to_read(transfer.path);
    kf_status status = attempt(reader, &transfer);
    fclose(transfer.file);
    if (status != KF_OK) fail(status, "%s: %s", transfer.path, failure_message());
}

void read_source(Job *job) {
    const char *path = job->options.operand;
    char *text = arena_alloc(job->arena, MAX_SOURCE_BYTES + 1, 1);
    FILE *file = open_to_read(path);
    job->text = text;
    job->length = fread(text, 1, MAX_SOURCE_BYTES + 1, file); // kf_parse refuses one byte too many.
    int error = ferror(file) ? errno : 0;
    fclose(file);
    if (error) fail(KF_BAD_INPUT, "%s: %s", path, strerror(error));
}

// ---- Inputs ----

static bool is_npy(const char *path) { return ends_with(path, ".npy"); }
static bool is_safetensors(const char *path) { return ends_with(path, ".safetensors"); }

static void read_npy(void *context) {
    const Transfer *transfer = context;
    kf_tensor *tensor = &transfer->tensors->tensor;
    *tensor = npy_read(transfer->arena, transfer->file, tensor->dtype);
}

static void read_safetensors(void *context) {
    const Transfer *transfer = context;
    if (safetensors_read(transfer->arena, transfer->file, transfer->tensors, transfer->count))
        return;
    Text names = {transfer->arena};
    for (int i = 0; i < transfer->count; i++)
        text_printf(&names, "%s'%s'", i ? " or " : "", transfer->tensors[i].name);
    fail(KF_BAD_INPUT, "it has no tensor named %s", names.length ? names.chars : "as a parameter");
}

static kf_tensor scalar_of(Arena *arena, kf_dtype dtype, Bits bits) {
    kf_tensor tensor = tensor_shaped(arena, dtype, 0, NULL);
    tensor_allocate(arena, &tensor);
    bits_store(dtype, tensor.data, bits);
    return tensor;
}

// A number may come in any dtype that holds its value, or any at all for a float.
static kf_tensor converted(Arena *arena, const Arg *arg, kf_dtype from, Bits given) {
    Bits bits = bits_cast(arg->dtype, from, given);
    double before = bits_to_double(from, given), after = bits_to_double(arg->dtype, bits);
    if (is_float(arg->dtype) ? isinf(after) && !isinf(before) : after != before)
        fail(KF_BAD_INPUT, "'%s' is %s, which cannot hold %s", arg->name, dtype_name(arg->dtype),
             element_text(arena, from, given));
    return scalar_of(arena, arg->dtype, bits);
}

static void give(Job *job, int a, kf_tensor tensor, const char *origin) {
    const Arg *arg = &job->graph->args.items[a];
    if (arg->role == KF_SCALAR && !tensor.rank)
        tensor = converted(job->arena, arg, tensor.dtype, tensor_element(&tensor, 0));
    if (tensor.dtype != arg->dtype || tensor.rank != arg->shape.rank)
        fail(KF_BAD_INPUT, "%s: '%s' is %s%s, but must be %s%s", origin, arg->name,
             dtype_name(tensor.dtype), shape_text(job->arena, &tensor), dtype_name(arg->dtype),
             dims_string(job->arena, &arg->shape));
    job->args[a] = tensor;
    job->origins[a] = origin;
}

// Looks in the file for `count` parameters, from `first` on.
static void read_file(Job *job, const char *path, void (*reader)(void *), int first, int count) {
    const Arg *args = job->graph->args.items;
    NamedTensor *tensors = NEW_ARRAY(job->arena, NamedTensor, count);
    for (int i = 0; i < count; i++)
        tensors[i] = (NamedTensor){args[first + i].name, {.dtype = args[first + i].dtype}};
    with_file(reader, (Transfer){job->arena, path, tensors, count});
    for (int i = 0; i < count; i++)
        if (tensors[i].tensor.data) give(job, first + i, tensors[i].tensor, path);
}

static kf_tensor read_number(Arena *arena, const Arg *arg, const char *text) {
    double real;
    if (word_among(text, "true True false False"))
        return converted(arena, arg, KF_BOOL, word_among(text, "true True"));
    if (!is_float(arg->dtype))
        return converted(arena, arg, KF_I64, (Bits)read_integer(text, arg->name));
    if (!read_real(text, &real))
        fail(KF_BAD_INPUT, "%s must be a number, not '%s'", arg->name, text);
    return converted(arena, arg, KF_F64, bits_from_double(KF_F64, real));
}

static void read_named(Job *job, Setting setting) {
    const Graph *graph = job->graph;
    Text names = {job->arena};
    int found = 0;
    for (int a = 0; a < graph->param_count; a++) {
        text_printf(&names, "%s%s", a ? " " : "", graph->args.items[a].name);
        if (!strcmp(graph->args.items[a].name, setting.name)) found = a;
    }
    const char *word = formatted(job->arena, "%s=%s", setting.name, setting.value);
    if (!word_among(setting.name, text_string(&names)) && !access(word, F_OK))
        fail(KF_BAD_INPUT, "unknown parameter '%s'; for the file, write ./%s", setting.name, word);
    check_choice(job->arena, "parameter", setting.name, text_string(&names));
    const Arg *arg = &graph->args.items[found];
    if (is_safetensors(setting.value)) {
        read_file(job, setting.value, read_safetensors, found, 1);
    } else if (arg->shape.rank || is_npy(setting.value)) {
        read_file(job, setting.value, read_npy, found, 1);
    } else {
        give(job, found, read_number(job->arena, arg, setting.value), "given");
    }
}

void read_inputs(Job *job) {
    EACH (word, job->options.inputs) {
        if (read_setting(job->arena, *word).name) continue;
        if (is_npy(*word))
            fail(KF_BAD_INPUT, "say which parameter %s is, as in --in NAME=%s", *word, *word);
        read_file(job, *word, read_safetensors, 0, job->graph->param_count);
    }
    EACH (word, job->options.inputs) {
        Setting setting = read_setting(job->arena, *word);
        if (setting.name) read_named(job, setting);
    }
}

// ---- Outputs ----

// What one --out asks for. An output hides a `mut` parameter of the same name.
static NewFile output_for(const Job *job, const char *word) {
    Setting setting = read_setting(job->arena, word);
    VEC(NamedTensor) results = {0};
    Text names = {job->arena};
    for (int a = job->graph->args.count - 1; a >= 0; a--) {
        const Arg *arg = &job->graph->args.items[a];
        if (!is_result(arg) || word_among(arg->name, text_string(&names))) continue;
        text_printf(&names, "%s%s", names.length ? " " : "", arg->name);
        if (!setting.name || !strcmp(setting.name, arg->name))
            PUSH(job->arena, results, (NamedTensor){arg->name, job->args[a]});
    }
    if (setting.name) check_choice(job->arena, "output", setting.name, text_string(&names));
    ENSURE(results.items);
    const char *path = setting.value;
    if (!is_npy(path) && !is_safetensors(path))
        fail(KF_BAD_INPUT, "%s: an output's name must end in .safetensors or .npy", path);
    if (is_npy(path) && results.count != 1)
        fail(KF_BAD_INPUT, "a .npy file holds one tensor: write --out NAME=%s with one of: %s",
             path, names.chars);
    if (is_npy(path) && !npy_can_store(results.items->tensor.dtype))
        fail(KF_UNSUPPORTED, "%s: NumPy has no %s: write a .safetensors file", path,
             dtype_name(results.items->tensor.dtype));
    return (NewFile){path, NULL, results.items, results.count};
}

static bool is_same_file(const Job *job, const char *path, const char *other) {
    return other && !strcmp(resolved_path(job->arena, path), resolved_path(job->arena, other));
}

void check_writable(const Job *job, const char *path) {
    const char *slash = strrchr(path, '/');
    const char *folder = slash ? arena_string(job->arena, path, (size_t)(slash - path) + 1) : ".";
    struct stat status;
    bool exists = !stat(path, &status);
    if (exists && !S_ISREG(status.st_mode)) fail(KF_BAD_INPUT, "%s: it is not a file", path);
    if (access(exists ? path : folder, W_OK)) fail(KF_BAD_INPUT, "%s: %s", path, strerror(errno));
    if (is_same_file(job, path, job->options.operand) ||
        is_same_file(job, path, job->options.kernel))
        fail(KF_BAD_INPUT, "%s: it is the source, and would be lost", path);
}

void check_report_path(const Job *job, const char *path) {
    check_writable(job, path);
    EACH (input, job->options.inputs)
        if (is_same_file(job, path, read_setting(job->arena, *input).value))
            fail(KF_BAD_INPUT, "%s: it is an input, and would be lost", path);
    if (job->options.html && is_same_file(job, job->options.html, job->options.save))
        fail(KF_BAD_INPUT, "%s: --html and --save both go there", job->options.html);
}

static void check_nothing_else(void *context) {
    const Transfer *transfer = context;
    const char *other =
        safetensors_other_name(transfer->arena, transfer->file, transfer->tensors, transfer->count);
    if (other) fail(KF_BAD_INPUT, "it is an input too, and its tensor '%s' would be lost", other);
}

void check_outputs(const Job *job) {
    Words paths = {0};
    EACH (word, job->options.outputs) {
        NewFile output = output_for(job, *word);
        const char *path = output.path;
        EACH (other, paths)
            if (is_same_file(job, path, *other))
                fail(KF_BAD_INPUT, "%s: two outputs go there", path);
        PUSH(job->arena, paths, path);
        check_writable(job, path);
        EACH (input, job->options.inputs)
            if (!is_npy(path) && is_same_file(job, path, read_setting(job->arena, *input).value))
                with_file(
                    check_nothing_else,
                    (Transfer){job->arena, path, (NamedTensor *)output.tensors, output.count});
    }
}

static void write_files(const Job *job, const NewFile *files, int count) {
    hold_signals();
    replace_files(job->arena, files, count);
    release_signals();
}

void write_outputs(const Job *job) {
    VEC(NewFile) files = {0};
    EACH (word, job->options.outputs) PUSH(job->arena, files, output_for(job, *word));
    write_files(job, files.items, files.count);
}

void write_failure(const Job *job, const char *path, Trial *trial) {
    int count;
    NamedTensor *tensors = trial_tensors(trial, &count);
    write_files(job, &(NewFile){path, NULL, tensors, count}, 1);
}

void write_text(const Job *job, const char *path, const char *text) {
    write_files(job, &(NewFile){path, text}, 1);
}
