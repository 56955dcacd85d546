// Picks a command, and turns how it ended into an exit status.
#include "cli/command.h"

#include "data/json.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#define PROBLEM_FLAGS "--fn --in --dim --device --json"
#define KERNEL_FLAGS PROBLEM_FLAGS " --seed --kernel --launch --zero --scratch"
#define RUNNING_FLAGS KERNEL_FLAGS " --sample"

static const Command commands[] = {
    {"run", command_run, true, RUNNING_FLAGS " --out --verify", "F.kf [flags]",
     "Run a function on tensors from files, or on random ones",
     "add_rms_norm.kf --dim rows=512 --in eps=1e-6 --out y.safetensors --verify"},
    {"explain", command_explain, true, PROBLEM_FLAGS, "F.kf [flags]",
     "Show the kernels, what fused and why the rest did not, and the bytes moved",
     "add_rms_norm.kf --dim rows=512"},
    {"bench", command_bench, true, RUNNING_FLAGS " --html", "F.kf [flags]",
     "Time a function against this machine's memory bandwidth, or count a simulated kernel's work",
     "add_rms_norm.kf --dim rows=8192"},
    {"tune", command_tune, true, PROBLEM_FLAGS " --seed --budget", "F.kf [flags]",
     "Time other schedules for each kernel, and keep those that are faster",
     "add_rms_norm.kf --dim rows=8192"},
    {"check", command_check, true,
     KERNEL_FLAGS
     " --range --multiple --symmetric --suite --skip --rule --atol --rtol --strict --save --html"
     " --mutants",
     "F.kf [flags]\n       kernfuse check PROBLEM --kernel model_new.py|solution.json"
     "\n       kernfuse check --batch CANDIDATES.jsonl -o VERDICTS.jsonl"
     "\nThe last two have flags of their own: see `kernfuse check --batch --help`.",
     "Test kernels on shapes and values that are derived from the function",
     "softmax.kf --kernel softmax.cu --launch 'softmax<<<rows, 256>>>(x, y, 4096)'"},
    {"emit", command_emit, true, "--fn --in --dim --json --target --arch", "F.kf [flags]",
     "Print the kernels as source", "add_rms_norm.kf --target c > kernels.c"},
    {"export", command_export, true,
     "--format -o --target --arch --fn --dim --prefix --threads --author --definition --json",
     "F.kf -o PATH [flags]", "Write source that needs no kernfuse, or a SOL-ExecBench solution",
     "add_rms_norm.kf --target cuda --dim rows=1,512 -o add_rms_norm"},
    {"solve", NULL, .summary = "Write a solution to a SOL-ExecBench or KernelBench problem"},
    {"devices", command_devices, false, "--json", "[flags]", "List the devices that can run code",
     "--json"},
    {"cache", command_cache, false, "--json", "[clear] [flags]",
     "Show the cache of compiled code, or empty it", "clear"},
};

static void print_help(FILE *file) {
    fputs("kernfuse compiles tensor functions into fused kernels.\n\n"
          "Usage: kernfuse COMMAND [ARGUMENTS]\n"
          "       kernfuse COMMAND --help\n"
          "       kernfuse --version\n\n",
          file);
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(file, "  %-9s%s\n", commands[i].name, commands[i].summary);
    fputs("\nExample: kernfuse run add_rms_norm.kf --dim rows=512 --verify\n"
          "The files that the examples name are in examples/, in kernfuse's source.\n\n"
          "Exit status: 0 fine, 1 the kernel is wrong or faulted, 2 bad usage or input,\n"
          "3 something valid that kernfuse cannot do.\n",
          file);
}

static const Command *find_command(Arena *arena, const char *name) {
    Text names = {arena};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (!strcmp(name, commands[i].name)) return &commands[i];
        text_printf(&names, "%s%s", i ? " " : "", commands[i].name);
    }
    check_choice(arena, "command", name, text_string(&names));
    fail(KF_BAD_INPUT, "'%s' is not a command", name);
}

typedef struct {
    int count;
    char **words; // after the program's name
    Job job;
} Invocation;

static bool asks_for_help(const char *word) {
    return !strcmp(word, "--help") || !strcmp(word, "-h");
}

static void perform(void *context) {
    Invocation *invocation = context;
    Job *job = &invocation->job;
    const char *first = invocation->words[0];
    if (asks_for_help(first)) {
        print_help(stdout);
        return;
    }
    if (!strcmp(first, "--version")) {
        printf("kernfuse %s\n", kf_version());
        return;
    }
    const Command *command = find_command(job->arena, first);
    if (!command->perform || (command->perform == command_check &&
                              checks_submission(invocation->count, invocation->words)))
        hand_over(job->arena, invocation->count, invocation->words);
    for (int i = 1; i < invocation->count; i++) {
        if (!asks_for_help(invocation->words[i])) continue;
        print_command_help(command);
        return;
    }
    job->options = read_options(job->arena, command, invocation->count - 1, invocation->words + 1);
    command->perform(job);
}

static int exit_status(kf_status status) {
    return status == KF_OK ? 0 : status == KF_FAULT ? 1 : status == KF_BAD_INPUT ? 2 : 3;
}

static bool starts_in(const char *message, const char *path) {
    return path && !strncmp(message, path, strlen(path)) && message[strlen(path)] == ':';
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return exit_status(KF_BAD_INPUT);
    }
    Arena arena = {0};
    Invocation invocation = {argc - 1, argv + 1, {&arena, .report = json_object()}};
    Job *job = &invocation.job;
    signal(SIGXFSZ, SIG_IGN); // A write past the limit then fails, and is reported.
    kf_status status = attempt(perform, &invocation);
    release_signals();
    if (job->options.json) {
        if (status != KF_OK) REPORT(job, "{s:o?}", "error", text_json(failure_message()));
        char *text = json_printed(job->report, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
        if (text) puts(text);
        if (!text && status == KF_OK) status = refuse(KF_NO_RESOURCES, "out of memory");
        free(text);
    }
    if ((fflush(stdout) || ferror(stdout)) && status == KF_OK)
        status = refuse(KF_NO_RESOURCES, "cannot write the report: %s", strerror(errno));
    if (status != KF_OK) {
        // A message that starts with a place in the file stays as editors expect it.
        const char *message = failure_message();
        bool placed =
            starts_in(message, job->options.operand) || starts_in(message, job->options.kernel);
        fprintf(stderr, "%s%s\n", placed ? "" : "kernfuse: ", message);
    }
    json_decref(job->report);
    json_decref(job->plan);
    session_close(&job->session);
    staging_free(&job->staging);
    kf_program_free(job->program);
    kf_graph_free(job->graph);
    EACH (graph, job->graphs) kf_graph_free(*graph);
    arena_free(&arena);
    return exit_status(status);
}
