// Shares the mutants among processes. A subject holds one mutant at a time, so threads cannot.
#include "mutate/trial.h"

#include <omp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef enum { UNTRIED, TRIED, UNUSABLE } State;

// In memory that the processes share.
typedef struct {
    atomic_int next, done;
    struct {
        Result result;
        State state;
    } entries[];
} Board;

typedef struct {
    const Testbed *bed;
    Board *board;
    int count;
    void (*progress)(void *context, int done, int total); // NULL in a child
    void *context;
} Worker;

static void try_entry(const Worker *worker, int i) {
    Result *result = &worker->board->entries[i].result;
    bool usable = bring_mutant(worker->bed, result->module, result->mutant);
    if (usable) {
        result->killers = try_suites(worker->bed, result->module, result->mutant, true).suites;
        try_plain(worker->bed, result->module, result->plain);
    }
    worker->board->entries[i].state = usable ? TRIED : UNUSABLE;
    int done = ++worker->board->done;
    if (worker->progress && done < worker->count)
        worker->progress(worker->context, done, worker->count);
}

static void take_entries(void *context) {
    const Worker *worker = context;
    for (int i; (i = worker->board->next++) < worker->count;) try_entry(worker, i);
}

// What a child failed at is tried again, so that the failure is the caller's own.
static void take_leftovers(void *context) {
    const Worker *worker = context;
    for (int i = 0; i < worker->count; i++)
        if (worker->board->entries[i].state == UNTRIED) try_entry(worker, i);
}

// Returns its id, which is negative if there can be no further process.
static pid_t start_child(Worker worker) {
    pid_t child = fork();
    if (child) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    worker.progress = NULL;
    _exit(attempt(take_entries, &worker) != KF_OK);
}

static kf_status share_work(Worker *worker) {
    int threads = omp_get_max_threads();
    pid_t children[threads];
    omp_set_num_threads(1); // A child has none of OpenMP's threads.
    for (int i = 1; i < threads; i++) children[i] = start_child(*worker);
    kf_status status = attempt(take_entries, worker);
    worker->board->next = worker->count;
    for (int i = 1; i < threads; i++)
        if (children[i] > 0) waitpid(children[i], NULL, 0);
    omp_set_num_threads(threads);
    return status == KF_OK ? attempt(take_leftovers, worker) : status;
}

Results try_all_mutants(Arena *arena, const Testbed *bed,
                        void (*progress)(void *context, int done, int total), void *context) {
    Results results = {0};
    for (int i = 0; i < bed->subject->modules.count; i++) {
        const Module *module = &bed->subject->modules.items[i];
        Mutants mutants = find_mutants(arena, module->ptx, module->kernels);
        EACH (mutant, mutants) PUSH(arena, results, (Result){mutant, i});
    }
    int count = results.count;
    if (!count) return results;
    Board *board;
    size_t bytes = sizeof *board + (size_t)count * sizeof *board->entries;
    board = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED) fail(KF_NO_RESOURCES, "out of memory: cannot map %zu bytes", bytes);
    for (int i = 0; i < count; i++) board->entries[i].result = results.items[i];
    kf_status status = share_work(&(Worker){bed, board, count, progress, context});
    results.count = 0;
    for (int i = 0; i < count; i++)
        if (board->entries[i].state == TRIED)
            results.items[results.count++] = board->entries[i].result;
    munmap(board, bytes);
    propagate(status);
    progress(context, count, count);
    return results;
}
