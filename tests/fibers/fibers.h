// Runs a GPU kernel on one x86-64 CPU thread. Blocks run one after another, and each thread of a
// block is a fiber that goes on until it has to wait. It includes nothing, to compile quickly.
#pragma once

extern "C" void *mmap(void *, unsigned long, int, int, int, long), munmap(void *, unsigned long);

namespace fibers {

typedef unsigned long Word;

// What the device `fibers` passes.
struct Slots {
    const char **error;
    Word grid[3], block[3], width, arguments[];
};

enum State { READY, AT_BARRIER, AT_EXCHANGE, DONE };

struct Fiber {
    void *stack;
    State state;
    unsigned number, position[3], source;
    Word offered, taken;
};

enum { MOST_THREADS = 1024, STACK = 1 << 20 };

static const Slots *slots;
static void (*body)();
static Fiber threads[MOST_THREADS], *current;
static unsigned block[3];
static void *scheduler;

// Leaves the registers that a call must keep on one stack, and takes them from another.
__attribute__((naked)) static void change(void **from, void *to) {
    asm("push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");
}

static void wait(State state) {
    current->state = state;
    change(&current->stack, scheduler);
}

static void start() {
    body();
    wait(DONE);
}

static void stop(const char *error) {
    *slots->error = error;
    wait(DONE);
}

static unsigned lane() { return current->number % slots->width; }
static void barrier() { wait(AT_BARRIER); }

template <typename T> static T exchange(T value, unsigned source) {
    if (source >= slots->width) stop("an exchange names a lane past the subgroup's end");
    __builtin_memcpy(&current->offered, &value, sizeof value);
    current->source = source;
    wait(AT_EXCHANGE);
    __builtin_memcpy(&value, &current->taken, sizeof value);
    return value;
}

// Runs a subgroup until each of its threads has ended or is at a barrier.
static void run_subgroup(Fiber *group, unsigned count) {
    for (;;) {
        unsigned exchanging = 0;
        for (current = group + count; current-- > group && !*slots->error;) {
            if (current->state == READY) change(&scheduler, current->stack);
            exchanging += current->state == AT_EXCHANGE;
        }
        if (!exchanging || *slots->error) return;
        if (exchanging < count) *slots->error = "only part of a subgroup came to an exchange";
        for (Fiber *fiber = group; fiber < group + count; fiber++) {
            fiber->taken = fiber->source < count ? group[fiber->source].offered : ~0ul;
            fiber->state = READY;
        }
    }
}

static void run_block(char *stacks, unsigned count) {
    for (unsigned t = 0; t < count; t++) {
        // Staggered, so that their tops do not compete for the same lines of the cache.
        void **top = (void **)(stacks + (t + 1ul) * STACK - 16 - t % 32 * 64);
        *top = (void *)start;
        unsigned x = slots->block[0], y = slots->block[1];
        threads[t] = {top - 6, READY, t, {t % x, t / x % y, t / x / y}};
    }
    while (!*slots->error) {
        unsigned waiting = 0, width = slots->width;
        for (unsigned t = 0; t < count; t += width)
            run_subgroup(threads + t, count - t < width ? count - t : width);
        for (unsigned t = 0; t < count; t++) waiting += threads[t].state == AT_BARRIER;
        if (!waiting || *slots->error) return;
        if (waiting < count) *slots->error = "only part of a block came to a barrier";
        for (unsigned t = 0; t < count; t++) threads[t].state = READY;
    }
}

static void launch(const Slots *given, void (*kernel)()) {
    enum { READ_AND_WRITE = 3, PRIVATE_UNRESERVED = 0x4022 };
    slots = given;
    body = kernel;
    Word count = slots->block[0] * slots->block[1] * slots->block[2];
    char *stacks = (char *)mmap(0, count * STACK, READ_AND_WRITE, PRIVATE_UNRESERVED, -1, 0);
    if (stacks == (char *)-1) *slots->error = "there is no memory for the stacks";
    for (block[2] = 0; block[2] < slots->grid[2]; block[2]++)
        for (block[1] = 0; block[1] < slots->grid[1]; block[1]++)
            for (block[0] = 0; block[0] < slots->grid[0] && !*slots->error; block[0]++)
                run_block(stacks, count);
    munmap(stacks, count * STACK);
}

// Only one fiber runs at a time, so any step is atomic.
template <typename T, typename Join> static T update(T *at, Join join) {
    T old = *at;
    *at = join(old);
    return old;
}

template <typename T> static T sum(T a, T b) { return (T)((Word)a + (Word)b); }
static float sum(float a, float b) { return a + b; }
static double sum(double a, double b) { return a + b; }

template <typename T> static bool swap_if(T *at, T *expected, T value) {
    T old = *at;
    bool equal = old == *expected;
    *(equal ? at : expected) = equal ? value : old;
    return equal;
}

} // namespace fibers

// Each atomic op of `old` and `value`.
#define FOR_EACH_ATOMIC(X)                                                                         \
    X(add, fibers::sum(old, value))                                                                \
    X(min, old < value ? old : value)                                                              \
    X(max, old > value ? old : value) X(and, (old & value)) X(or, old | value) X(xor, old ^ value)

// The compiler's checks call this.
extern "C" void fibers_trap() {
    fibers::stop("undefined behaviour: an overflow, a shift, an index or an alignment");
}

#define FIBERS_ENTRY(name)                                                                         \
    extern "C" __attribute__((visibility("default"))) void name(const fibers::Slots *slots) {      \
        fibers::launch(slots, [] { FIBERS_CALL(kernfuse_kernel); });                               \
    }
