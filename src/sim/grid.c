// Runs a launch's blocks across the host's cores, with results that do not depend on their number.
//
// Blocks run freely until they reach an instruction that other blocks can see, such as an atomic.
// From there on they take turns, in order. One that spins on another block is parked, and passes
// the turn on.
#include "sim/machine.h"

#include <fenv.h>
#include <omp.h>
#include <stdlib.h>

enum { BATCH = 1 << 14, MAX_PRINTED = 8 << 20 };
// As many as are resident at once on the device.
enum { MAX_PARKED = MULTIPROCESSORS * 32, MAX_PARKED_THREADS = MULTIPROCESSORS * 2048 };

typedef struct {
    uint64_t ordinal;
    const char *text;
} Printed;

typedef struct {
    Launch *launch;
    GridResult *result;
    pthread_mutex_t lock; // over `result` and what follows
    VEC(Printed) printed;
    size_t printed_bytes;
    Block *parked; // in order; only the block whose turn it is touches these
    uint32_t parked_count;
} Grid;

typedef struct {
    Grid *grid;
    Block *block; // NULL until it is needed
    uint64_t ordinal;
    RunResult result;
    SimCounters counters;
} Worker;

static void add_counters(SimCounters *total, const SimCounters *more) {
    uint64_t sums[sizeof *total / sizeof(uint64_t)], terms[COUNT_OF(sums)];
    memcpy(sums, total, sizeof sums);
    memcpy(terms, more, sizeof terms);
    for (int i = 0; i < COUNT_OF(sums); i++) sums[i] += terms[i];
    memcpy(total, sums, sizeof sums);
}

static void keep_printed(void *context) {
    Worker *worker = context;
    Grid *grid = worker->grid;
    const Text *text = &worker->block->printed;
    if (grid->printed_bytes >= MAX_PRINTED) return;
    grid->printed_bytes += text->length;
    PUSH(&grid->result->arena, grid->printed,
         (Printed){worker->ordinal, arena_string(&grid->result->arena, text->chars, text->length)});
}

static void keep_failure(void *context) {
    Worker *worker = context;
    GridResult *result = worker->grid->result;
    result->status = failure_status();
    result->message = "out of memory";
    result->fault = NULL;
    result->message = formatted(&result->arena, "%s", failure_message());
    if (result->status == KF_FAULT)
        result->fault = sim_copy_fault(&result->arena, &worker->block->fault);
}

// Runs a step of the worker's block. Of all failures, the earliest block's is kept.
static void guarded(Worker *worker, void (*step)(void *worker)) {
    Grid *grid = worker->grid;
    Launch *launch = grid->launch;
    kf_status status = attempt(step, worker);
    Block *block = worker->block;
    if (status != KF_OK) {
        worker->result = RUN_ABANDONED;
        if (block) sim_unlock(block);
        pthread_mutex_lock(&grid->lock);
        if (status == KF_FAULT && block)
            grid->result->raced |= block->fault.kind == SIM_FAULT_GLOBAL_RACE;
        if (worker->ordinal < launch->stop_at) {
            launch->stop_at = worker->ordinal;
            attempt(keep_failure, worker);
        }
        pthread_mutex_unlock(&grid->lock);
    }
    if (!block || (status == KF_OK && worker->result != RUN_FINISHED)) return;
    block->counters.blocks = 1;
    block->counters.warp_instructions = block->steps;
    block->counters.thread_instructions = block->thread_steps;
    add_counters(&worker->counters, &block->counters);
    if (!block->printed.length) return;
    pthread_mutex_lock(&grid->lock);
    attempt(keep_printed, worker); // Like a GPU's, the output is cut short when there is no room.
    pthread_mutex_unlock(&grid->lock);
}

static void start_block(void *context) {
    Worker *worker = context;
    if (!worker->block) {
        worker->block = sim_allocate(1, sizeof(Block));
        sim_block_init(worker->block, worker->grid->launch);
    }
    sim_block_start(worker->block, worker->ordinal);
    worker->result = sim_block_run(worker->block);
}

static void resume_block(void *context) {
    Worker *worker = context;
    worker->block->has_turn = true;
    worker->result = sim_block_run(worker->block);
}

static void give_up(void *context) { sim_fault_endless(((Worker *)context)->block); }

static bool has_stopped(const Launch *launch, uint64_t ordinal) {
    return ordinal >= launch->stop_at || launch->restart;
}

static void start(Worker *worker, uint64_t ordinal) {
    worker->ordinal = ordinal;
    worker->result = RUN_ABANDONED;
    if (!has_stopped(worker->grid->launch, ordinal)) guarded(worker, start_block);
}

// Gives each parked block a go, and again while more than `most` are left.
static void run_parked(Worker *worker, uint32_t most) {
    Grid *grid = worker->grid;
    Worker visitor = {grid};
    uint64_t stalled = 0;
    do {
        for (Block **link = &grid->parked, *block; (block = *link);) {
            uint64_t before = block->steps;
            visitor.block = block;
            visitor.ordinal = block->ordinal;
            guarded(&visitor, stalled > grid->launch->budget ? give_up : resume_block);
            stalled += block->steps - before;
            if (visitor.result == RUN_PAUSED) {
                link = &block->next;
                continue;
            }
            if (visitor.result == RUN_ABANDONED) most = UINT32_MAX;
            stalled = 0;
            *link = block->next;
            grid->parked_count--;
            sim_block_free(block);
        }
    } while (grid->parked_count > most);
    add_counters(&worker->counters, &visitor.counters);
}

static void take_turn(Worker *worker) {
    Grid *grid = worker->grid;
    if (has_stopped(grid->launch, worker->ordinal)) return;
    if (worker->result != RUN_FINISHED) guarded(worker, resume_block);
    if (worker->result == RUN_FINISHED) run_parked(worker, UINT32_MAX);
    if (worker->result != RUN_PAUSED) return;
    Block **link = &grid->parked;
    while (*link) link = &(*link)->next;
    *link = worker->block;
    worker->block = NULL;
    uint32_t most = MIN(MAX_PARKED, MAX_PARKED_THREADS / grid->launch->threads);
    if (++grid->parked_count == most) run_parked(worker, most - 1);
}

static void run_batch(Worker *workers, int threads, uint64_t first, uint64_t end) {
    bool takes_turns = workers->grid->launch->takes_turns;
#pragma omp parallel num_threads(threads)
    {
        Worker *worker = &workers[omp_get_thread_num()];
        fenv_t hosts;
        fegetenv(&hosts);
        fesetenv(FE_DFL_ENV); // The host may flush subnormals.
        if (takes_turns) {
#pragma omp for ordered schedule(dynamic, 1)
            for (uint64_t ordinal = first; ordinal < end; ordinal++) {
                start(worker, ordinal);
#pragma omp ordered
                {
                    take_turn(worker);
                    if (ordinal + 1 == workers->grid->launch->block_count &&
                        workers->grid->launch->stop_at > ordinal)
                        run_parked(worker, 0);
                }
            }
        } else {
#pragma omp for schedule(dynamic, MIN(64, (end - first) / 16 / threads + 1))
            for (uint64_t ordinal = first; ordinal < end; ordinal++) start(worker, ordinal);
        }
        fesetenv(&hosts);
    }
}

static int by_ordinal(const void *a, const void *b) {
    uint64_t x = ((const Printed *)a)->ordinal, y = ((const Printed *)b)->ordinal;
    return (x > y) - (x < y);
}

void sim_run_grid(Launch *launch, int threads, GridResult *result) {
    Grid grid = {launch, result, PTHREAD_MUTEX_INITIALIZER};
    Worker *workers = NEW_ARRAY(&result->arena, Worker, threads);
    for (int i = 0; i < threads; i++) workers[i].grid = &grid;
    launch->stop_at = UINT64_MAX;
    launch->restart = false;
    launch->published = (Table){0};
    for (uint64_t first = 0; first < launch->block_count && !has_stopped(launch, first);
         first += BATCH)
        run_batch(workers, threads, first, MIN(first + BATCH, launch->block_count));
    for (int i = 0; i < threads; i++) {
        add_counters(&result->counters, &workers[i].counters);
        if (workers[i].block) sim_block_free(workers[i].block);
    }
    for (Block *block = grid.parked, *next; block; block = next) {
        next = block->next;
        sim_block_free(block);
    }
    if (grid.printed.count)
        qsort(grid.printed.items, (size_t)grid.printed.count, sizeof(Printed), by_ordinal);
    result->printed.arena = &result->arena;
    EACH (printed, grid.printed)
        if (printed->ordinal <= launch->stop_at) text_printf(&result->printed, "%s", printed->text);
}
