#include "runtime/code.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 1024 };

// Held while loading too, but not while compiling.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Code *loaded[BUCKETS];

const Codegen *codegen_named(const char *wanted) {
#if KF_HAVE_LLVM
    if (strcmp(wanted, "cc") != 0) return &llvm_codegen;
#else
    if (!strcmp(wanted, "llvm"))
        fail(KF_BAD_INPUT, "KERNFUSE_CODEGEN is 'llvm', but this build has no LLVM");
#endif
    return &cc_codegen;
}

const Codegen *host_codegen(void) {
    const char *wanted = getenv("KERNFUSE_CODEGEN");
    return codegen_named(wanted ? wanted : "");
}

static Code **link_to(CacheKey key) {
    Code **link = &loaded[key.words[0] % BUCKETS];
    while (*link && memcmp(&(*link)->key, &key, sizeof key) != 0) link = &(*link)->next;
    return link;
}

typedef struct {
    Arena *scratch;
    Code fresh;
    const char *symbol;
    Bytes bytes; // none: only look
    Code *found;
} Request;

static void find_or_load(void *context) {
    Request *request = context;
    Code **link = link_to(request->fresh.key), *fresh = &request->fresh;
    if (!*link && request->bytes.data) {
        fresh->handle =
            fresh->codegen->load(request->scratch, request->bytes, request->symbol, &fresh->entry);
        *link = malloc(sizeof *fresh);
        if (!*link) {
            fresh->codegen->unload(fresh->handle);
            fail(KF_NO_RESOURCES, "out of memory");
        }
        **link = *fresh;
    }
    request->found = *link;
    if (*link) (*link)->references++;
}

static kf_status share(Request *request, Bytes bytes) {
    request->bytes = bytes;
    pthread_mutex_lock(&lock);
    kf_status status = attempt(find_or_load, request);
    pthread_mutex_unlock(&lock);
    return status;
}

// Of the threads that want one kernel, one compiles it while the others wait.
typedef struct Turn {
    CacheKey key;
    struct Turn *next;
} Turn;

static Turn *turns;
static pthread_cond_t turn_ended = PTHREAD_COND_INITIALIZER;

static Turn **turn_for(CacheKey key) {
    Turn **link = &turns;
    while (*link && memcmp(&(*link)->key, &key, sizeof key) != 0) link = &(*link)->next;
    return link;
}

static void wait_for_turn(Turn *turn) {
    pthread_mutex_lock(&lock);
    while (*turn_for(turn->key)) pthread_cond_wait(&turn_ended, &lock);
    *turn_for(turn->key) = turn;
    pthread_mutex_unlock(&lock);
}

static void end_turn(const Turn *turn) {
    pthread_mutex_lock(&lock);
    *turn_for(turn->key) = turn->next;
    pthread_cond_broadcast(&turn_ended);
    pthread_mutex_unlock(&lock);
}

typedef struct {
    Request *request;
    const Kernel *kernel;
    bool *cached;
} Acquiring;

static void acquire(void *context) {
    const Acquiring *a = context;
    Request *request = a->request;
    const Code *fresh = &request->fresh;
    *a->cached = true;
    share(request, (Bytes){0});
    // One that fails to load is rebuilt.
    if (!request->found) share(request, cache_read(request->scratch, fresh->key));
    if (request->found) return;

    *a->cached = false;
    Text source = {request->scratch};
    fresh->codegen->printer->print(&source, 1, &(NamedKernel){request->symbol, a->kernel});
    Bytes bytes = fresh->codegen->compile(request->scratch, a->kernel->target, source.chars);
    cache_write(request->scratch, fresh->key, bytes);
    propagate(share(request, bytes));
}

Code *code_acquire(Arena *scratch, const Codegen *codegen, const Kernel *kernel, bool *cached) {
    Text keyed = {scratch};
    text_printf(&keyed, "kernfuse " KF_VERSION " %s %s\n", codegen->name,
                codegen->identity(scratch, kernel->target));
    codegen->printer->print(&keyed, 1, &(NamedKernel){"kernel", kernel});
    CacheKey key = cache_key(keyed.chars, keyed.length);
    Request request = {scratch, {.key = key, .codegen = codegen}};
    request.symbol = formatted(scratch, "kf_%016" PRIx64 "%016" PRIx64, key.words[0], key.words[1]);

    Turn turn = {key};
    wait_for_turn(&turn);
    Acquiring acquiring = {&request, kernel, cached};
    kf_status status = attempt(acquire, &acquiring);
    end_turn(&turn);
    propagate(status);
    return request.found;
}

void code_release(Code *code) {
    if (!code) return;
    pthread_mutex_lock(&lock);
    if (--code->references == 0) {
        *link_to(code->key) = code->next;
        code->codegen->unload(code->handle);
        free(code);
    }
    pthread_mutex_unlock(&lock);
}
