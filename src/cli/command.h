// The `kernfuse` command: what its parts share.
#pragma once

#include "check/inquiry.h"
#include "runtime/program.h"
#include "runtime/source.h"
#include "user/candidate.h"

#include <jansson.h>

typedef struct {
    const char *operand; // the `.kf` file, or what `cache` is to do
    const char *entry, *device, *target, *arch;
    Words entries; // every --fn
    const char *format, *path, *prefix, *threads, *author, *definition;
    Words inputs, outputs, dims;
    const char *kernel;
    Words launches, zeroed, scratch;
    uint64_t seed, sample;
    Words ranges, multiples, symmetric, suites, skipped;
    const char *rule, *atol, *rtol, *html, *save, *budget;
    bool verify, json, strict, mutants;
} Options;

// One use of the command. `main` frees what is here, however the command ends.
typedef struct {
    Arena *arena;
    Options options;
    const char *text;
    size_t length;
    Graph *graph;
    VEC(Graph *) graphs; // of an export
    kf_program *program;
    Staging staging; // its arguments on a device, while it is timed
    Session session; // with --kernel, in place of the program
    OwnKernel own;
    Sizes sizes;
    kf_tensor *args;      // one for each of the graph's
    const char **origins; // of each parameter's value: a file, "given", "default" or "random"
    json_t *report;       // what --json prints
    json_t *plan;         // from kf_explain
} Job;

typedef struct {
    const char *name;
    void (*perform)(Job *job); // NULL if the Python package does it
    bool takes_file;
    const char *flags; // those that it accepts, separated by spaces
    const char *usage, *summary, *example;
} Command;

void command_run(Job *job);
void command_explain(Job *job);
void command_bench(Job *job);
void command_check(Job *job);
void command_emit(Job *job);
void command_tune(Job *job);
void command_export(Job *job);
void command_devices(Job *job);
void command_cache(Job *job);

// ---- options.c ----

Options read_options(Arena *arena, const Command *command, int count, char *const *words);
void print_command_help(const Command *command);
// Fails unless `name` is one of these words.
void check_choice(Arena *arena, const char *what, const char *name, const char *choices);

typedef struct {
    const char *name, *value; // `name` is NULL if there is none
} Setting;

// Splits "name=value".
Setting read_setting(Arena *arena, const char *word);
int64_t read_integer(const char *text, const char *what);
bool ends_with(const char *text, const char *end);

// Whether the options name the device `sim`, as any chip.
bool on_simulator(const Options *options);

// ---- hand_over.c ----

// Whether these words of `check` name a benchmark's submission, or a batch of them.
bool checks_submission(int count, char *const *words);
// Replaces this process. `words` begin with the command's name.
_Noreturn void hand_over(Arena *arena, int count, char *const *words);

// ---- job.c ----

// Sizes that nobody gave put about this many elements in the largest tensor.
enum { ELEMENTS_TO_RUN = 1 << 20, ELEMENTS_TO_TIME = 1 << 25, ELEMENTS_TO_SIMULATE = 1 << 16 };

// Parses the file, reads the given inputs and settles every shape. Other tensors have no data yet.
void job_prepare(Job *job, int64_t elements);
// Gives the other tensors memory, and inputs their random values.
void job_allocate(Job *job);
void job_compile(Job *job);
void job_run(const Job *job);
// Fills job->plan.
void job_explain(Job *job);

// ---- bench_gpu.c ----

// `repeat` does the work, which must move `bytes`, that many times and then waits for it.
void bench_on_gpu(Job *job, const Device *device, void (*repeat)(void *job, int times),
                  double bytes);
// Reports the counters of the program's launches.
void bench_on_sim(Job *job);

// ---- files.c ----

void read_source(Job *job);
// Fills job->args and job->origins from --in.
void read_inputs(Job *job);
// Refuses an --out that cannot work, before any time is spent.
void check_outputs(const Job *job);
void write_outputs(const Job *job);
void check_writable(const Job *job, const char *path);
// For --html and --save, which may replace no input either.
void check_report_path(const Job *job, const char *path);
// The case's inputs, and for each result `expected.NAME` and `got.NAME`.
void write_failure(const Job *job, const char *path, Trial *trial);
void write_text(const Job *job, const char *path, const char *text);

// ---- signals.c ----

// Between these, a signal that would end the command waits. `main` releases after a failure.
void hold_signals(void);
void release_signals(void);

// ---- own_kernel.c ----

// Fills job->own from the flags.
void open_own_kernel(Job *job);
// The same, then reads the launches and loads the kernels. The job's tensors have their memory.
void load_own_kernel(Job *job);
// Runs and reports the launches, with either the checks or the counters. Returns whether --sample
// left out any block.
bool run_own_kernel(Job *job, bool counting);
// Counts on the simulator, and times on a GPU.
void bench_own_kernel(Job *job);
// Fails if the simulator saw that an element of an output was never written.
void check_all_written(Job *job);
// For each result, the elements that a sample of blocks is known to have written.
const uint8_t *const *sampled_elements(const Job *job, const kf_tensor *before);

// ---- mutants.c ----

// `candidate` is the job's kernel, on the simulator, and has passed these cases.
void report_mutants(Job *job, Cases cases, Candidate candidate, Rule rule);

// ---- sim_report.c ----

// "(1, 2, 3)"
const char *triple_text(const Job *job, const uint32_t *xyz);
json_t *triple_json(const uint32_t *xyz);
_Noreturn void fail_with_fault(Job *job, const KernelCall *call, const SimFault *fault);
// Prints them, and adds them to a launch's JSON.
void report_counters(const Job *job, const SimCounters *counters, json_t *launch);

// ---- report.c ----

// Prints a part of the readable report, unless --json was given.
void say(const Job *job, const char *format, ...) PRINTF_LIKE(2);
// Adds the fields of an object, given as to json_pack, to the JSON report.
#define REPORT(job, ...) json_object_update_new((job)->report, json_pack(__VA_ARGS__))
// "rows = 512, n = 64 (chosen)"
const char *sizes_text(const Job *job);
// The function, the device and the sizes, for both reports.
void report_heading(const Job *job);
// "12.3 MB", from 12300000 and "B".
const char *with_prefix(const Job *job, double amount, const char *unit);
