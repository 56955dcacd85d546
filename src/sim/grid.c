// Runs a launch's clusters across the host's cores, with results that do not depend on their
// number.
//
// Clusters run freely until they reach an instruction that others can see, such as an atomic.
// From there on they take turns, in order. One that spins on another is parked, and passes
// the turn on.
#include "sim/machine.h"

#include <fenv.h>
#include <omp.h>
#include <stdlib.h>

enum { BATCH = 1 << 14, MAX_PRINTED = 8 << 20 };
// On one multiprocessor at once.
enum { RESIDENT_BLOCKS = 32, RESIDENT_THREADS = 2048 };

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
    Cluster *parked; // in order; only the cluster whose turn it is touches these
    uint32_t parked_count;
} Grid;

typedef struct {
    Grid *grid;
    Cluster *cluster; // NULL until it is needed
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
    const Text *text = &worker->cluster->printed;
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
        result->fault = sim_copy_fault(&result->arena, &worker->cluster->fault);
}

// Runs a step of the worker's cluster. Of all failures, the earliest cluster's is kept.
static void guarded(Worker *worker, void (*step)(void *worker)) {
    Grid *grid = worker->grid;
    Launch *launch = grid->launch;
    kf_status status = attempt(step, worker);
    Cluster *cluster = worker->cluster;
    if (launch->effort && cluster) {
        if (cluster->gave_up || (status == KF_OK && worker->result == RUN_FINISHED))
            sim_account(cluster);
        if (cluster->gave_up) {
            worker->result = RUN_FINISHED;
            return;
        }
    }
    if (status != KF_OK) {
        worker->result = RUN_ABANDONED;
        if (cluster) sim_unlock(cluster);
        pthread_mutex_lock(&grid->lock);
        if (status == KF_FAULT && cluster)
            grid->result->raced |= cluster->fault.kind == SIM_FAULT_GLOBAL_RACE;
        if (worker->ordinal < launch->stop_at) {
            launch->stop_at = worker->ordinal;
            attempt(keep_failure, worker);
        }
        pthread_mutex_unlock(&grid->lock);
    }
    if (!cluster || (status == KF_OK && worker->result != RUN_FINISHED)) return;
    cluster->counters.blocks = (uint64_t)cluster->block_count;
    cluster->counters.warp_instructions = cluster->steps;
    cluster->counters.thread_instructions = cluster->thread_steps;
    add_counters(&worker->counters, &cluster->counters);
    if (!cluster->printed.length) return;
    pthread_mutex_lock(&grid->lock);
    attempt(keep_printed, worker); // Like a GPU's, the output is cut short when there is no room.
    pthread_mutex_unlock(&grid->lock);
}

static void start_cluster(void *context) {
    Worker *worker = context;
    if (!worker->cluster) {
        worker->cluster = sim_allocate(1, sizeof(Cluster));
        sim_cluster_init(worker->cluster, worker->grid->launch);
    }
    sim_cluster_start(worker->cluster, worker->ordinal);
    worker->result = sim_cluster_run(worker->cluster);
}

static void resume_cluster(void *context) {
    Worker *worker = context;
    worker->cluster->has_turn = true;
    worker->result = sim_cluster_run(worker->cluster);
}

static void give_up(void *context) { sim_fault_endless(((Worker *)context)->cluster); }

static bool has_stopped(const Launch *launch, uint64_t ordinal) {
    return ordinal >= launch->stop_at || launch->restart;
}

static void start(Worker *worker, uint64_t ordinal) {
    worker->ordinal = ordinal;
    worker->result = RUN_ABANDONED;
    if (!has_stopped(worker->grid->launch, ordinal)) guarded(worker, start_cluster);
}

// Gives each parked cluster a go, and again while more than `most` are left.
static void run_parked(Worker *worker, uint32_t most) {
    Grid *grid = worker->grid;
    Worker visitor = {grid};
    uint64_t stalled = 0;
    bool changed = true;
    do {
        bool all_stuck = true;
        for (Cluster *cluster = grid->parked; cluster; cluster = cluster->next) {
            if (changed) cluster->cycle = (Cycle){cluster->changes};
            all_stuck &= cluster->cycle.found;
        }
        changed = false;
        for (Cluster **link = &grid->parked, *cluster; (cluster = *link);) {
            uint64_t before = cluster->steps, changes = cluster->changes;
            visitor.cluster = cluster;
            visitor.ordinal = cluster->ordinal;
            guarded(&visitor,
                    all_stuck || stalled > grid->launch->budget ? give_up : resume_cluster);
            stalled += cluster->steps - before;
            changed |= cluster->changes != changes || visitor.result != RUN_PAUSED;
            if (visitor.result == RUN_PAUSED) {
                link = &cluster->next;
                continue;
            }
            if (visitor.result == RUN_ABANDONED) most = UINT32_MAX;
            stalled = 0;
            *link = cluster->next;
            grid->parked_count--;
            sim_cluster_free(cluster);
        }
    } while (grid->parked_count > most);
    add_counters(&worker->counters, &visitor.counters);
}

static void take_turn(Worker *worker) {
    Grid *grid = worker->grid;
    if (has_stopped(grid->launch, worker->ordinal)) return;
    if (worker->result != RUN_FINISHED) guarded(worker, resume_cluster);
    if (worker->result == RUN_FINISHED) run_parked(worker, UINT32_MAX);
    if (worker->result != RUN_PAUSED) return;
    Cluster **link = &grid->parked;
    while (*link) link = &(*link)->next;
    *link = worker->cluster;
    worker->cluster = NULL;
    const Launch *launch = grid->launch;
    uint32_t blocks = (uint32_t)launch->context->chip.multiprocessors *
                      MIN(RESIDENT_BLOCKS, RESIDENT_THREADS / launch->threads);
    uint32_t most = MAX(1, blocks / (uint32_t)launch->cluster_size);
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
                    if (ordinal + 1 == workers->grid->launch->cluster_count &&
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
    for (uint64_t first = 0; first < launch->cluster_count && !has_stopped(launch, first);
         first += BATCH)
        run_batch(workers, threads, first, MIN(first + BATCH, launch->cluster_count));
    for (int i = 0; i < threads; i++) {
        add_counters(&result->counters, &workers[i].counters);
        if (workers[i].cluster) sim_cluster_free(workers[i].cluster);
    }
    for (Cluster *cluster = grid.parked, *next; cluster; cluster = next) {
        next = cluster->next;
        sim_cluster_free(cluster);
    }
    if (grid.printed.count)
        qsort(grid.printed.items, (size_t)grid.printed.count, sizeof(Printed), by_ordinal);
    result->printed.arena = &result->arena;
    EACH (printed, grid.printed)
        if (printed->ordinal <= launch->stop_at) text_printf(&result->printed, "%s", printed->text);
}
