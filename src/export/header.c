// The header of an export.
#include "export/library.h"

#include <inttypes.h>

static void print_fields(Text *text, const Library *library, const Routine *f) {
    static const char *const roles[] = {
        [KF_INPUT] = "", [KF_MUT] = ", updated in place", [KF_OUTPUT] = ", an output"};
    Arena *arena = library->arena;
    const Graph *graph = f->graph;
    EACH (symbol, graph->symbols) {
        bool own = true;
        for (int a = 0; a < graph->param_count; a++)
            own &= graph->args.items[a].symbol != *symbol || origin_of(f, a) == FROM_SHAPES;
        if (own) text_printf(text, "    int64_t %s;\n", f->size_fields[(*symbol)->slot]);
    }
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        if (origin_of(f, a) == FROM_SHAPES) continue;
        text_printf(text, "    %s%s;", field_type(library, arg), f->fields[a]);
        if (arg->role != KF_SCALAR)
            text_printf(text, " // %s%s%s", type_in_words(arena, arg), roles[arg->role],
                        origin_of(f, a) == FROM_WEIGHTS ? ", a weight" : "");
        else if (is_narrow(arg->dtype))
            text_printf(text, " // the bits of an %s", dtype_name(arg->dtype));
        text_printf(text, "\n");
    }
}

const char *header_text(const Library *library) {
    Text text = {library->arena};
    print_section(&text, library, "header", library->target.isa);
    print_section(&text, library, "includes", NULL);
    text_printf(&text, "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n");
    if (has_buffers(library))
        print_section(&text, library, "types",
                      formatted(text.arena, "%d", MAX(library->kernels.count, 1)));
    EACH (f, library->functions) {
        text_printf(&text, "\ntypedef struct {\n");
        print_fields(&text, library, f);
        text_printf(&text, "} %s_args;\n\n", f->name);
        print_section(&text, library, "common declarations", f->name);
        if (f->weight_offsets) {
            text_printf(&text, "#define %s_weights_bytes ((size_t)%" PRId64 ")\n", f->name,
                        library->weight_bytes);
            print_section(&text, library, "weights declaration", f->name);
        }
        print_section(&text, library, "declarations", f->name);
    }
    text_printf(&text, "\n#ifdef __cplusplus\n}\n#endif\n#endif\n");
    return text.chars;
}
