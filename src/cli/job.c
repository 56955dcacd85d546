// From the command line to a program and its arguments.
#include "cli/command.h"

#include <inttypes.h>
#include <string.h>

static Graph *parsed(const Job *job) {
    Graph *graph;
    propagate(kf_parse(job->text, job->length, job->options.operand, job->options.entry, &graph));
    return graph;
}

static void set_size(Job *job, const Atom *symbol, int64_t value) {
    Sizes *sizes = &job->sizes;
    if (value < symbol->lo || value > symbol->hi)
        fail(KF_BAD_INPUT, "'%s' cannot be %" PRId64, symbol->name, value);
    if (sizes->known[symbol->slot] && sizes->values[symbol->slot] != value)
        fail(KF_BAD_INPUT, "'%s' is given as both %" PRId64 " and %" PRId64, symbol->name,
             sizes->values[symbol->slot], value);
    sizes->known[symbol->slot] = true;
    sizes->values[symbol->slot] = value;
}

static void read_dim(Job *job, const char *word) {
    Setting setting = read_setting(job->arena, word);
    if (!setting.name) fail(KF_BAD_INPUT, "--dim takes NAME=SIZE, not '%s'", word);
    Text names = {job->arena};
    EACH (symbol, job->graph->symbols) {
        text_printf(&names, "%s%s", names.length ? " " : "", (*symbol)->name);
        if (!strcmp((*symbol)->name, setting.name))
            set_size(job, *symbol, read_integer(setting.value, setting.name));
    }
    check_choice(job->arena, "size", setting.name, text_string(&names));
}

static void settle_sizes(Job *job, int64_t elements) {
    const Graph *graph = job->graph;
    const Arg *declared = graph->args.items;
    for (int a = 0; a < graph->param_count; a++)
        if (declared[a].symbol && job->args[a].data)
            set_size(job, declared[a].symbol,
                     bits_to_int(declared[a].dtype, tensor_element(&job->args[a], 0)));
    EACH (word, job->options.dims) read_dim(job, *word);
    sizes_infer(graph, job->args, &job->sizes);
    EACH (arg, graph->args)
        if (arg->symbol && arg->has_default && !job->sizes.known[arg->symbol->slot])
            set_size(job, arg->symbol, bits_to_int(arg->dtype, arg->fallback));
    sizes_choose(graph, elements, &job->sizes);
}

static void check_given_shape(const Job *job, int a, const kf_tensor *wanted) {
    const Arg *arg = &job->graph->args.items[a];
    const kf_tensor *given = &job->args[a];
    if (!memcmp(given->shape, wanted->shape, (size_t)wanted->rank * sizeof(int64_t))) return;
    const char *declared = dims_string(job->arena, &arg->shape);
    const char *here = shape_text(job->arena, wanted);
    fail(KF_BAD_INPUT, "%s: '%s' has shape %s, but must have %s%s", job->origins[a], arg->name,
         shape_text(job->arena, given), declared,
         strcmp(declared, here) ? formatted(job->arena, ", which here is %s", here) : "");
}

static void fill_scalar(Job *job, int a) {
    const Arg *arg = &job->graph->args.items[a];
    kf_tensor *tensor = &job->args[a];
    tensor_allocate(job->arena, tensor);
    Bits bits = arg->symbol ? bits_from_int(arg->dtype, job->sizes.values[arg->symbol->slot])
                            : arg->fallback;
    bits_store(arg->dtype, tensor->data, bits);
    if (arg->has_default && bits == arg->fallback) {
        job->origins[a] = "default";
    } else if (arg->symbol) {
        job->origins[a] = job->sizes.known[arg->symbol->slot] ? "given" : "chosen";
    } else {
        fill_random(job->arena, job->graph, job->sizes.values, job->options.seed, a, tensor);
    }
}

void job_prepare(Job *job, int64_t elements) {
    read_source(job);
    const Graph *graph = job->graph = parsed(job);
    job->args = NEW_ARRAY(job->arena, kf_tensor, graph->args.count);
    job->origins = NEW_ARRAY(job->arena, const char *, graph->args.count);
    read_inputs(job);
    settle_sizes(job, elements);
    for (int a = 0; a < graph->param_count; a++) {
        kf_tensor wanted = tensor_for(job->arena, &graph->args.items[a], job->sizes.values);
        if (job->args[a].data) {
            check_given_shape(job, a, &wanted);
            continue;
        }
        job->args[a] = wanted;
        job->origins[a] = "random";
        if (graph->args.items[a].role == KF_SCALAR) fill_scalar(job, a);
    }
    // A size that was asked for, such as 33 for [k / 32], may not be one that the shapes can carry.
    EACH (requirement, graph->requirements)
        if (expr_evaluate(requirement->margin, job->sizes.values) < 0)
            fail(KF_BAD_INPUT, "%s (here %s)", requirement->message, sizes_text(job));
    graph_bind(graph, job->args, (size_t)graph->param_count, job->sizes.values);
    for (int a = graph->param_count; a < graph->args.count; a++)
        job->args[a] = tensor_for(job->arena, &graph->args.items[a], job->sizes.values);
}

void job_allocate(Job *job) {
    for (int a = 0; a < job->graph->args.count; a++) {
        kf_tensor *tensor = &job->args[a];
        if (tensor->data) continue;
        tensor_allocate(job->arena, tensor);
        // What a sample's counters say depends on indices, but not on floats.
        bool idle = job->options.sample && !job->options.kernel && is_float(tensor->dtype);
        if (a < job->graph->param_count && !idle)
            fill_random(job->arena, job->graph, job->sizes.values, job->options.seed, a, tensor);
    }
}

void job_compile(Job *job) {
    if (job->options.kernel)
        load_own_kernel(job);
    else
        propagate(kf_compile(job->graph, job->options.device, job->args, kf_arg_count(job->graph),
                             &job->program));
}

void job_run(const Job *job) { program_run_from_host(job->program, job->args); }

void job_explain(Job *job) {
    char *text;
    propagate(kf_explain(job->program, &text));
    job->plan = json_loads(text, 0, NULL);
    kf_free(text);
    ENSURE(job->plan);
}
