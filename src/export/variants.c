// Chooses the plans of an export: first for the given calls, then for other sizes while the text
// stays short, and last general ones, which take every size and alignment.
#include "export/library.h"

#include "base/random.h"
#include "check/inputs.h"
#include "runtime/records.h"

#include <math.h>
#include <string.h>

// Bytes are of kernels' text, which decides how long a compiler takes.
enum {
    MOST_GIVEN = 32,
    MOST_GIVEN_BYTES = 600 << 10,
    MOST_GUESSED = 12,
    MOST_GUESSED_BYTES = 100 << 10,
    MOST_GENERAL = 32,
    RANDOM_PROBES = 100,
    GRID_PROBES = 1100,
    LONGEST_GRID = 300,
    MOST_VARIED = 10, // sizes; the grid then has two values of each
};

typedef struct {
    Library *library;
    Routine *function;
    size_t bytes;
    int tuned;
    // Of the plan that is being made:
    const int64_t *sizes;
    bool general;
} Search;

static void add_kernel(Search *s, Choice *variant, int stage) {
    Library *library = s->library;
    Arena *arena = library->arena;
    const Launch *launch = &variant->plan->stages.items[stage].launch;
    NamedKernel named = {"kernel", launch->kernel};
    for (int i = 0; i < launch->slots.count; i++)
        if (launch->slots.items[i].kind == SLOT_FAULT)
            named.trap = launch->kernel->params.items[i].array;
    Text text = {arena};
    library->printer->print(&text, 1, &named);
    int **number = (int **)table_slot(&library->kernel_texts, arena, text.chars, text.length);
    if (!*number) {
        *number = arena_copy(arena, &library->kernels.count, sizeof(int));
        named.name = formatted(arena, "%s_kernel_%d", s->function->name, **number);
        named.comment = formatted(arena, "%s: %s", launch->pattern, launch->description);
        PUSH(arena, library->kernels, named);
        s->bytes += text.length;
    }
    variant->numbers[stage] = **number;
    variant->names[stage] = library->kernels.items[**number].name;
}

static void add_variant(void *context) {
    static _Alignas(256) char line[512];
    Search *s = context;
    Routine *f = s->function;
    Arena *arena = s->library->arena;
    const Graph *graph = f->graph;
    const int64_t *sizes =
        arena_copy(arena, s->sizes, (size_t)graph->symbols.count * sizeof(int64_t));
    kf_tensor *args = NEW_ARRAY(arena, kf_tensor, graph->args.count);
    for (int a = 0; a < graph->args.count; a++) {
        args[a] = tensor_for(arena, &graph->args.items[a], sizes);
        args[a].data = line + (s->general                        ? dtype_size(args[a].dtype)
                               : origin_of(f, a) == FROM_WEIGHTS ? f->weight_offsets[a] % 256
                                                                 : 0);
    }
    Target target = s->library->target;
    target.any_size = s->general;
    Choice variant = {plan_with_records(arena, graph, args, sizes, target, s->library->threads)};
    int count = variant.plan->stages.count;
    variant.names = NEW_ARRAY(arena, const char *, count + 1);
    variant.numbers = NEW_ARRAY(arena, int, count + 1);
    for (int i = 0; i < count; i++) add_kernel(s, &variant, i);
    PUSH(arena, f->variants, variant);
}

// Whether these sizes have nothing to compute, or a variant from `first` on takes them.
static bool is_served(const Search *s, const int64_t *sizes, int first) {
    const Routine *f = s->function;
    bool idle = true;
    EACH (arg, f->graph->args) {
        bool empty = !arg_is_written(arg);
        for (int d = 0; d < arg->shape.rank; d++) empty |= !size_value(arg->shape.at[d], sizes);
        idle &= empty;
    }
    for (int i = first; !idle && i < f->variants.count; i++) {
        bool holds = true;
        EACH (guard, f->variants.items[i].plan->assumptions.guards)
            holds = holds && size_value(*guard, sizes) >= 0;
        if (holds) return true;
    }
    return idle;
}

// Sizes that nobody asked for may be past a limit, and a launch then refuses them.
static void probe(Search *s, Sizes *sizes) {
    if ((s->general && s->function->variants.count - s->tuned >= MOST_GENERAL) ||
        !sizes_repair(s->function->graph, sizes) ||
        is_served(s, sizes->values, s->general ? s->tuned : 0))
        return;
    s->sizes = sizes->values;
    kf_status status = attempt(add_variant, s);
    if (status == KF_INTERNAL) propagate(status);
}

static Sizes *sizes_like(const Search *s, Sizes *sizes, const int64_t *base) {
    size_t count = (size_t)s->function->graph->symbols.count;
    memcpy(sizes->values, base, count * sizeof *base);
    memset(sizes->known, 0, count);
    return sizes;
}

static void set_size(Sizes *sizes, const Atom *symbol, int64_t value) {
    sizes->values[symbol->slot] = MAX(MIN(value, symbol->hi), symbol->lo);
    sizes->known[symbol->slot] = true;
}

static void add_guessed(Search *s, const int64_t *base) {
    static const int64_t ladder[] = {1, 1024, 64, 16384, 4096, 256, 8, 1001, 2048, 512, 128, 32};
    const Routine *f = s->function;
    Sizes sizes;
    for (int step = 0; step < COUNT_OF(ladder); step++) {
        EACH (symbol, f->graph->symbols) {
            // One more variant would take about as much as each has so far.
            size_t count = (size_t)f->variants.count;
            if (count >= MOST_GUESSED || s->bytes + s->bytes / MAX(count, 1) > MOST_GUESSED_BYTES)
                return;
            if ((*symbol)->lo < 0) continue;
            set_size(sizes_like(s, &sizes, base), *symbol, ladder[step]);
            probe(s, &sizes);
        }
    }
}

// Every combination of each size's base value and its smallest ones, as many as the budget allows.
static void probe_grid(Search *s, const int64_t *base, int least) {
    const Graph *graph = s->function->graph;
    int varied = MIN(graph->symbols.count, MOST_VARIED);
    int choices = (int)MIN(pow(GRID_PROBES, 1.0 / varied), LONGEST_GRID);
    Sizes sizes;
    for (int point = 1; point < pow(choices, varied); point++) {
        sizes_like(s, &sizes, base);
        for (int slot = 0, rest = point; slot < graph->symbols.count; slot++, rest /= choices) {
            int choice = rest % choices;
            set_size(&sizes, graph->symbols.items[slot], choice ? least + choice - 1 : base[slot]);
        }
        probe(s, &sizes);
    }
}

// The first general plan needs its tensors not to be empty, and seldom anything else. Probes find
// the sizes that it leaves out.
static void add_general(Search *s, const int64_t *base) {
    static const int64_t values[] = {0, 0, 1, 2, 3, 4, 7, 16, 33, 100, 1000, 4099, 100000};
    const Routine *f = s->function;
    int least = f->given->coverage == FOR_ALL_CALLS ? 0 : 1;
    s->tuned = f->variants.count;
    s->general = true;
    s->sizes = base;
    add_variant(s);
    if (!f->graph->symbols.count) return;
    probe_grid(s, base, least);
    Random random = {1};
    Sizes sizes;
    for (int i = 0; i < RANDOM_PROBES; i++) {
        sizes_like(s, &sizes, base);
        EACH (symbol, f->graph->symbols) {
            int64_t value = values[random_bits(&random) % COUNT_OF(values)];
            if (random_bits(&random) & 1) set_size(&sizes, *symbol, MAX(value, least));
        }
        probe(s, &sizes);
    }
}

static const int64_t *largest_call(const ExportFunction *given) {
    const int64_t *largest = NULL;
    double most = 0;
    EACH (call, given->calls) {
        double volume = 1;
        for (int slot = 0; slot < given->graph->symbols.count; slot++)
            volume *= (double)MAX((*call)[slot], 1);
        if (volume > most) largest = *call;
        most = MAX(most, volume);
    }
    return largest;
}

void choose_variants(Library *library, Routine *f) {
    const ExportFunction *given = f->given;
    Search s = {library, f};
    EACH (call, given->calls) {
        if (given->coverage == FOR_ANY_CALL || f->variants.count >= MOST_GIVEN ||
            s.bytes >= MOST_GIVEN_BYTES || is_served(&s, *call, 0))
            continue;
        s.sizes = *call;
        add_variant(&s);
    }
    if (given->coverage == FOR_THE_CALLS) return;
    if (given->coverage == FOR_ALL_CALLS) add_guessed(&s, largest_call(given));
    bool complete = !library->target.subgroup && f->variants.count &&
                    !f->variants.items[0].plan->assumptions.guards.count;
    if (!complete) add_general(&s, largest_call(given));
}
