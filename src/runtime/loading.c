// Loads a variant's kernels on several threads.
#include "runtime/host.h"
#include "runtime/variant.h"

#include <omp.h>
#include <stdio.h>

// Fewer kernels than this are not worth a thread.
enum { KERNELS_PER_THREAD = 2, MOST_THREADS = 32, MESSAGE_BYTES = 2000 };

typedef struct {
    const Device *device;
    Variant *variant;
    atomic_int next;
} Work;

typedef struct {
    Work *work;
    pthread_t thread;
    Arena scratch;
    kf_status status;
    char message[MESSAGE_BYTES];
} Worker;

static void load_some(void *context) {
    Worker *worker = context;
    Work *work = worker->work;
    const Plan *plan = work->variant->plan;
    for (int i; (i = work->next++) < plan->stages.count;) {
        Loaded *loaded = &work->variant->kernels[i];
        double began = omp_get_wtime();
        loaded->code = work->device->kind->load(
            work->device, &worker->scratch, plan->stages.items[i].launch.kernel, &loaded->cached);
        arena_free(&worker->scratch);
        loaded->compile_ms += 1e3 * (omp_get_wtime() - began);
    }
}

static void *work_on(void *context) {
    Worker *worker = context;
    worker->status = attempt(load_some, worker);
    arena_free(&worker->scratch);
    if (worker->status == KF_OK) return NULL;
    snprintf(worker->message, sizeof worker->message, "%s", failure_message());
    worker->work->next = worker->work->variant->plan->stages.count;
    return NULL;
}

// These are not OpenMP's threads, which would hang in a process forked from one that had used them.
void load_kernels(const Device *device, Variant *variant, Arena *scratch) {
    Work work = {device, variant};
    int wanted =
        MIN(MIN(host_threads(), MOST_THREADS), variant->plan->stages.count / KERNELS_PER_THREAD);
    Worker *workers = NEW_ARRAY(scratch, Worker, MAX(wanted, 1));
    int count = 1;
    for (; count < wanted; count++) {
        workers[count].work = &work;
        if (pthread_create(&workers[count].thread, NULL, work_on, &workers[count])) break;
    }
    workers[0].work = &work;
    work_on(&workers[0]);
    for (int i = 1; i < count; i++) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < count; i++)
        if (workers[i].status != KF_OK) fail(workers[i].status, "%s", workers[i].message);
}
