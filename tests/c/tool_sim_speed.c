// Measures the simulator on one core: its speed on a tiled matmul and on a row norm, and its peak
// memory over the size of the buffers. Results are compared with the host's.
#include "base/text.h"
#include "data/median.h"
#include "sim_support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

enum { REPEATS = 5, TILE = 32, N = 256, ROWS = 127, COLUMNS = 4097, MANY_ROWS = 2048 };

// As nvcc compiles the textbook kernel: 32 x 32 tiles, with the inner loop unrolled.
static const char matmul[] = PTX_HEADING
    ".entry k(.param .u64 pa, .param .u64 pb, .param .u64 pc, .param .u32 pn) {\n"
    ".reg .pred p; .reg .f32 sum, u, v; .reg .b32 n, x, y, row, column, at, i, mine, along, down;\n"
    ".reg .b64 a, b, c, d; .shared .align 4 .b8 tiles[8192];\n"
    "ld.param.u64 a, [pa]; ld.param.u64 b, [pb]; ld.param.u64 c, [pc]; ld.param.u32 n, [pn];\n"
    "mov.u32 x, %%tid.x; mov.u32 y, %%tid.y; mov.u32 row, %%ctaid.y; mov.u32 column, %%ctaid.x;\n"
    "mad.lo.s32 row, row, 32, y; mad.lo.s32 column, column, 32, x; mov.u32 i, tiles;\n"
    "mad.lo.s32 along, y, 128, i; mad.lo.s32 down, x, 4, i; mad.lo.s32 mine, x, 4, along;\n"
    "mov.f32 sum, 0.0; mov.u32 at, 0;\n"
    "L: mad.lo.s32 i, row, n, at; add.s32 i, i, x; mul.wide.s32 d, i, 4; add.s64 d, a, d;\n"
    "ld.global.f32 u, [d]; st.shared.f32 [mine], u;\n"
    "add.s32 i, at, y; mad.lo.s32 i, i, n, column; mul.wide.s32 d, i, 4; add.s64 d, b, d;\n"
    "ld.global.f32 v, [d]; st.shared.f32 [mine+4096], v; bar.sync 0;\n"
    "%s bar.sync 0; add.s32 at, at, 32; setp.lt.s32 p, at, n; @p bra L;\n"
    "mad.lo.s32 i, row, n, column; mul.wide.s32 d, i, 4; add.s64 d, c, d; st.global.f32 [d], sum; "
    "}";

// A block of 256 threads for each row, with a tree in shared memory.
static const char row_norm[] = PTX_HEADING
    ".entry k(.param .u64 px, .param .u64 py, .param .u32 pn) {\n"
    ".reg .pred p; .reg .f32 sum, v; .reg .b32 n, t, i, mine, other; .reg .b64 x, y, d;\n"
    ".shared .align 4 .b8 s[1024];\n"
    "ld.param.u64 x, [px]; ld.param.u64 y, [py]; ld.param.u32 n, [pn]; mov.u32 t, %tid.x;\n"
    "mov.u32 i, %ctaid.x; mul.lo.s32 i, i, n; mad.wide.s32 x, i, 4, x; mad.wide.s32 y, i, 4, y;\n"
    "mov.u32 mine, s; mad.lo.s32 mine, t, 4, mine; mov.f32 sum, 0.0; mov.u32 i, t;\n"
    "A: mad.wide.s32 d, i, 4, x; ld.global.f32 v, [d]; fma.rn.f32 sum, v, v, sum;\n"
    "add.s32 i, i, 256; setp.lt.s32 p, i, n; @p bra A;\n"
    "st.shared.f32 [mine], sum; bar.sync 0; mov.u32 i, 128;\n"
    "B: setp.ge.u32 p, t, i; @p bra C; mad.lo.s32 other, i, 4, mine; ld.shared.f32 v, [other];\n"
    "add.f32 sum, sum, v; st.shared.f32 [mine], sum;\n"
    "C: bar.sync 0; shr.u32 i, i, 1; setp.ne.u32 p, i, 0; @p bra B;\n"
    "ld.shared.f32 sum, [s]; sqrt.rn.f32 sum, sum; mov.u32 i, t;\n"
    "D: mad.wide.s32 d, i, 4, x; ld.global.f32 v, [d]; div.rn.f32 v, v, sum;\n"
    "mad.wide.s32 d, i, 4, y; st.global.f32 [d], v; add.s32 i, i, 256; setp.lt.s32 p, i, n;\n"
    "@p bra D; }";

static void require(bool condition, const char *message) {
    if (condition) return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static float *numbers(Arena *arena, int count) {
    float *values = NEW_ARRAY(arena, float, count);
    for (int i = 0; i < count; i++) values[i] = (float)(i % 13 - 6);
    return values;
}

static double matmul_rate(bool unchecked) {
    Arena arena = {0};
    Text steps = {&arena};
    for (int k = 0; k < TILE; k++)
        text_printf(
            &steps,
            "ld.shared.f32 u, [along+%d]; ld.shared.f32 v, [down+%d]; fma.rn.f32 sum, u, v, sum;\n",
            4 * k, 4096 + 128 * k);
    int n = N;
    float *a = numbers(&arena, N * N), *c = numbers(&arena, N * N);
    fresh_context((SimOptions){unchecked, .threads = 1});
    CuFunction kernel = load_kernel(formatted(&arena, matmul, text_string(&steps)));
    CuPointer in = map_buffer("a", a, sizeof(float) * N * N, 0);
    CuPointer out = map_buffer("c", c, sizeof(float) * N * N, SIM_OUTPUT | SIM_UNWRITTEN);
    double start = now();
    require(!sim_driver.launch(kernel, N / TILE, N / TILE, 1, TILE, TILE, 1, 0, NULL,
                               (void *[]){&in, &in, &out, &n}, NULL),
            failure_message());
    double seconds = now() - start;
    for (int i = 0; i < N * N; i++) {
        float sum = 0;
        for (int k = 0; k < N; k++) sum += a[i / N * N + k] * a[k * N + i % N];
        require(c[i] == sum, "the product is wrong");
    }
    arena_free(&arena);
    return (double)sim_counters()->thread_instructions / seconds;
}

// From the text to the result.
static double norm_seconds(int rows, bool in_place) {
    Arena arena = {0};
    int n = COLUMNS;
    size_t bytes = sizeof(float) * COLUMNS * (size_t)rows;
    float *x = numbers(&arena, rows * n), *y = in_place ? x : numbers(&arena, rows * n);
    double start = now(), squares = 0;
    fresh_context((SimOptions){.threads = 1});
    CuPointer in = map_buffer("x", x, bytes, 0);
    CuPointer out = in_place ? in : map_buffer("y", y, bytes, SIM_OUTPUT | SIM_UNWRITTEN);
    require(!sim_driver.launch(load_kernel(row_norm), (unsigned)rows, 1, 1, 256, 1, 1, 0, NULL,
                               (void *[]){&in, &out, &n}, NULL),
            failure_message());
    double seconds = now() - start;
    for (int i = 0; i < rows * n; i++) squares += (double)y[i] * y[i];
    require(fabs(squares / rows - 1) < 1e-5, "the norm is wrong");
    arena_free(&arena);
    return seconds;
}

// A checker loads many kernels, and launches each on many small inputs.
static void print_overheads(void) {
    enum { LOADS = 200, LAUNCHES = 2000, FEW = 257 };
    float x[FEW], y[FEW];
    int n = FEW;
    for (int i = 0; i < FEW; i++) x[i] = 1;
    fresh_context((SimOptions){.threads = 1});
    double start = now();
    CuFunction kernel = NULL;
    for (int i = 0; i < LOADS; i++) kernel = load_kernel(row_norm);
    printf("loading the row norm: %.0f us\n", 1e6 * (now() - start) / LOADS);
    CuPointer in = map_buffer("x", x, sizeof x, 0), out = map_buffer("y", y, sizeof y, SIM_OUTPUT);
    start = now();
    for (int i = 0; i < LAUNCHES; i++)
        require(!sim_driver.launch(kernel, 1, 1, 1, 256, 1, 1, 0, NULL, (void *[]){&in, &out, &n},
                                   NULL),
                failure_message());
    printf("1 x %d row norm, checks on: %.0f us a launch\n", FEW, 1e6 * (now() - start) / LAUNCHES);
}

// Of the whole process, so the case that takes less comes first.
static void print_memory(const char *name, bool in_place) {
    struct rusage usage;
    norm_seconds(MANY_ROWS, in_place);
    getrusage(RUSAGE_SELF, &usage);
    double buffers = (in_place ? 4.0 : 8.0) * MANY_ROWS * COLUMNS;
    printf("peak memory, %s: %.1f times the buffers\n", name,
           1024.0 * (double)usage.ru_maxrss / buffers);
}

int main(void) {
    double figures[3][REPEATS];
    for (int i = 0; i < REPEATS; i++) {
        figures[0][i] = matmul_rate(true);
        figures[1][i] = matmul_rate(false);
        figures[2][i] = norm_seconds(ROWS, false);
    }
    printf("tiled matmul, checks off: %.0f million thread-instructions a second\n",
           median(figures[0], REPEATS) / 1e6);
    printf("tiled matmul, checks on: %.0f million thread-instructions a second\n",
           median(figures[1], REPEATS) / 1e6);
    printf("%d x %d row norm, checks on: %.3f s\n", ROWS, COLUMNS, median(figures[2], REPEATS));
    print_overheads();
    print_memory("row norm", false);
    print_memory("row norm in place", true);
    return 0;
}
