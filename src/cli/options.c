// The command line.
#include "cli/command.h"

#include "base/spelling.h"
#include "runtime/libcuda.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    IN,
    OUT,
    VERIFY,
    DIM,
    FN,
    DEVICE,
    TARGET,
    ARCH,
    FORMAT,
    PATH,
    PREFIX,
    THREADS,
    AUTHOR,
    DEFINITION,
    SEED,
    KERNEL,
    LAUNCH,
    ZERO,
    SCRATCH,
    SAMPLE,
    RANGE,
    MULTIPLE,
    SYMMETRIC,
    SUITE,
    SKIP,
    RULE,
    ATOL,
    RTOL,
    STRICT,
    MUTANTS,
    SAVE,
    HTML,
    BUDGET,
    JSON,
    FLAG_COUNT
} Flag;

enum { MAX_SAMPLE = 1 << 20 };

static const struct {
    const char *name, *value, *help;
} flags[FLAG_COUNT] = {
    [IN] = {"--in", "INPUT", "T.safetensors, name=x.npy or name=number; may be repeated"},
    [OUT] = {"--out", "OUTPUT", "T.safetensors or name=y.npy; may be repeated"},
    [VERIFY] = {"--verify", NULL, "compare the results with the reference evaluator's"},
    [DIM] = {"--dim", "NAME=SIZE", "a size that no input gives; may be repeated"},
    [FN] = {"--fn", "NAME", "the function to use (default: the file's last)"},
    [DEVICE] = {"--device", "NAME", "cpu (default), or another that `kernfuse devices` lists"},
    [TARGET] = {"--target", "NAME", "c (default), llvm, cuda, ptx, hip, metal, opencl or ir"},
    [ARCH] = {"--arch", "CHIP", "the GPU to make code for, such as sm_90"},
    [FORMAT] = {"--format", "NAME", "c (default): a folder of source; sol: a solution.json"},
    [PATH] = {"-o", "PATH", "the folder or the file to write"},
    [PREFIX] = {"--prefix", "TEXT", "what every symbol begins with"},
    [THREADS] = {"--threads", "N", "the CPU threads to schedule for (default: this machine's)"},
    [AUTHOR] = {"--author", "NAME", "of a solution (default: kernfuse)"},
    [DEFINITION] = {"--definition", "NAME",
                    "that a solution solves (default: the function's name)"},
    [SEED] = {"--seed", "N", "for the inputs that are random (default: 0)"},
    [KERNEL] = {"--kernel", "FILE", "your own kernels, as .cu or .ptx, in place of generated ones"},
    [LAUNCH] = {"--launch", "LAUNCH", "'name<<<(n + 255) / 256, 256>>>(x, y, n)'; may be repeated"},
    [ZERO] = {"--zero", "NAME", "start this output or scratch buffer as zeros; may be repeated"},
    [SCRATCH] = {"--scratch", "NAME=BYTES", "a further buffer for launches; may be repeated"},
    [SAMPLE] = {"--sample", "N", "simulate only N blocks: the last, the first, and random ones"},
    [RANGE] = {"--range", "NAME=LO..HI", "keep an input's values, or a size, in this range"},
    [MULTIPLE] = {"--multiple", "NAME=N", "keep a size to multiples of N"},
    [SYMMETRIC] = {"--symmetric", "NAME", "keep an input symmetric in its last two dimensions"},
    [SUITE] = {"--suite", "NAME", "run only this suite; may be repeated"},
    [SKIP] = {"--skip", "NAME", "leave this suite out; may be repeated"},
    [RULE] = {"--rule", "NAME", "judge as a benchmark does: sol or kernelbench"},
    [ATOL] = {"--atol", "X", "judge by |got - expected| <= atol + rtol |expected|"},
    [RTOL] = {"--rtol", "X", "see --atol"},
    [MUTANTS] = {"--mutants", NULL, "plant faults in the kernel, and count those that are found"},
    [STRICT] = {"--strict", NULL, "fail on NaN and infinite inputs and on the sign of zero too"},
    [SAVE] = {"--save", "FILE", "where a failing case goes (default: NAME.failure.safetensors)"},
    [HTML] = {"--html", "FILE", "write the report as a page, with pictures"},
    [BUDGET] = {"--budget", "SECONDS", "the most time to spend for each kernel (default: 4)"},
    [JSON] = {"--json", NULL, "print the report as JSON"},
};

static const char *const export_help[FLAG_COUNT] = {
    [DIM] = "sizes to schedule for, as in rows=1,64; others work too; may be repeated",
    [FN] = "a function to export (default: the file's last); may be repeated",
    [TARGET] = "c (default), cuda, hip, metal or opencl",
    [ARCH] = "a GPU, such as sm_90, or avx512, avx2, sse2 or neon (default: this CPU's)",
};

void print_command_help(const Command *command) {
    enum { HELP_COLUMN = 24 };
    printf("%s.\n\nUsage: kernfuse %s %s\n\n", command->summary, command->name, command->usage);
    for (int i = 0; i < FLAG_COUNT; i++) {
        if (!word_among(flags[i].name, command->flags)) continue;
        int width = printf("  %s %s", flags[i].name, flags[i].value ? flags[i].value : "");
        bool differs = command->perform == command_export && export_help[i];
        printf("%*s%s\n", HELP_COLUMN - width, "", differs ? export_help[i] : flags[i].help);
    }
    printf("\nExample: kernfuse %s %s\n", command->name, command->example);
}

void check_choice(Arena *arena, const char *what, const char *name, const char *choices) {
    if (!word_among(name, choices)) refuse_choice(arena, what, name, choices);
}

Setting read_setting(Arena *arena, const char *word) {
    size_t length = strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    if (!length || word[length] != '=') return (Setting){NULL, word};
    return (Setting){arena_string(arena, word, length), word + length + 1};
}

int64_t read_integer(const char *text, const char *what) {
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno)
        fail(KF_BAD_INPUT, "%s must be an integer that fits in i64, not '%s'", what, text);
    return value;
}

bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcasecmp(text + strlen(text) - strlen(end), end);
}

bool on_simulator(const Options *options) {
    return !strncmp(options->device, "sim", 3) &&
           (!options->device[3] || options->device[3] == ':');
}

static void set_option(Arena *arena, Options *options, Flag flag, const char *value) {
    switch (flag) {
    case IN: PUSH(arena, options->inputs, value); break;
    case OUT: PUSH(arena, options->outputs, value); break;
    case DIM: PUSH(arena, options->dims, value); break;
    case VERIFY: options->verify = true; break;
    case FN: PUSH(arena, options->entries, options->entry = value); break;
    case DEVICE: options->device = value; break;
    case TARGET: options->target = value; break;
    case ARCH: options->arch = value; break;
    case FORMAT: options->format = value; break;
    case PATH: options->path = value; break;
    case PREFIX: options->prefix = value; break;
    case THREADS: options->threads = value; break;
    case AUTHOR: options->author = value; break;
    case DEFINITION: options->definition = value; break;
    case SEED: options->seed = (uint64_t)read_integer(value, "--seed"); break;
    case KERNEL:
        if (options->kernel)
            fail(KF_BAD_INPUT, "--kernel takes one file, which may include others");
        options->kernel = value;
        break;
    case LAUNCH: PUSH(arena, options->launches, value); break;
    case ZERO: PUSH(arena, options->zeroed, value); break;
    case SCRATCH: PUSH(arena, options->scratch, value); break;
    case SAMPLE:
        options->sample = (uint64_t)read_integer(value, "--sample");
        if (options->sample < 1 || options->sample > MAX_SAMPLE)
            fail(KF_BAD_INPUT, "--sample takes from 1 to %d blocks", MAX_SAMPLE);
        break;
    case RANGE: PUSH(arena, options->ranges, value); break;
    case MULTIPLE: PUSH(arena, options->multiples, value); break;
    case SYMMETRIC: PUSH(arena, options->symmetric, value); break;
    case SUITE: PUSH(arena, options->suites, value); break;
    case SKIP: PUSH(arena, options->skipped, value); break;
    case RULE: options->rule = value; break;
    case ATOL: options->atol = value; break;
    case RTOL: options->rtol = value; break;
    case MUTANTS: options->mutants = true; break;
    case STRICT: options->strict = true; break;
    case SAVE: options->save = value; break;
    case HTML: options->html = value; break;
    case BUDGET: options->budget = value; break;
    default: options->json = true;
    }
}

// Reads the flag that starts at `words`, and returns how many words it takes.
static int read_flag(Arena *arena, const Command *command, Options *options, int left,
                     char *const *words) {
    size_t length = strcspn(words[0], "=");
    const char *name = arena_string(arena, words[0], length);
    const char *value = words[0][length] ? words[0] + length + 1 : NULL;
    check_choice(arena, "flag", name, command->flags);
    Flag flag = 0;
    while (flag < FLAG_COUNT - 1 && strcmp(name, flags[flag].name) != 0) flag++;
    bool follows = flags[flag].value && !value;
    if (value && !flags[flag].value) fail(KF_BAD_INPUT, "%s takes no value", name);
    if (follows && (left < 2 || !strncmp(words[1], "--", 2)))
        fail(KF_BAD_INPUT, "%s needs a value: %s", name, flags[flag].help);
    set_option(arena, options, flag, follows ? words[1] : value ? value : "");
    return 1 + follows;
}

static void check_own_kernel(const Command *command, const Options *options) {
    bool simulated = on_simulator(options);
    if (options->sample && !simulated) fail(KF_BAD_INPUT, "--sample needs the device 'sim'");
    if (!options->kernel) {
        if (options->launches.count || options->zeroed.count || options->scratch.count)
            fail(KF_BAD_INPUT, "--launch, --zero and --scratch need --kernel");
        if (options->sample && command->perform != command_bench)
            fail(KF_BAD_INPUT, "--sample needs --kernel, except in bench");
        return;
    }
    if (!options->launches.count)
        fail(KF_BAD_INPUT, "--kernel needs --launch: %s", flags[LAUNCH].help);
    if (options->sample && options->outputs.count)
        fail(KF_BAD_INPUT, "--sample leaves the outputs incomplete, so --out cannot save them");
}

static const char *default_device(const Options *options) {
    if (options->mutants) return "sim";
    if (!options->kernel) return "cpu";
    return !options->sample && libcuda_gpu_count() ? "cuda" : "sim";
}

Options read_options(Arena *arena, const Command *command, int count, char *const *words) {
    Options options = {0};
    for (int i = 0; i < count;) {
        if (words[i][0] == '-') {
            i += read_flag(arena, command, &options, count - i, words + i);
        } else if (options.operand) {
            fail(KF_BAD_INPUT, "unexpected '%s': a flag takes one value, and can be repeated",
                 words[i]);
        } else {
            options.operand = words[i++];
        }
    }
    if (command->takes_file && !options.operand)
        fail(KF_BAD_INPUT, "a .kf file is needed, as in: kernfuse %s %s", command->name,
             command->example);
    if (!options.device) options.device = default_device(&options);
    if (options.mutants && !on_simulator(&options))
        fail(KF_BAD_INPUT, "--mutants needs the device 'sim', not '%s'", options.device);
    check_own_kernel(command, &options);
    return options;
}
