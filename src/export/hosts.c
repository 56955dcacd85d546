// The table of hosts, and their text.
#include "export/library.h"

#include "base/spelling.h"

#include <string.h>

#define EMBED(name)                                                                                \
    extern const char name##_host[] __attribute__((visibility("hidden")));                         \
    __asm__(".pushsection .rodata\n" #name "_host: .incbin \"export/hosts/" #name ".txt\"\n"       \
            ".byte 0\n.popsection")

EMBED(common);
EMBED(cpu);
EMBED(cuda);
EMBED(metal);
EMBED(opencl);

static const Host hosts[] = {
    {"c", cpu_host, "c", NULL, "cc -O2", " -lm"},
    {"cuda", cuda_host, "cu", NULL, "nvcc -O3", "", "-arch="},
    {"hip", cuda_host, "hip", NULL, "hipcc -O3", "", "--offload-arch="},
    {"metal", metal_host, "m", "metal", "clang -O2 -fobjc-arc",
     " -framework Foundation -framework Metal"},
    {"opencl", opencl_host, "c", "cl", "cc -O2", " -lOpenCL -lm"},
};

const Host *host_named(Arena *arena, const char *language) {
    Text names = {arena};
    for (int i = 0; i < COUNT_OF(hosts); i++) {
        if (!strcmp(hosts[i].language, language)) return &hosts[i];
        text_printf(&names, "%s%s", i ? " " : "", hosts[i].language);
    }
    refuse_choice(arena, "target", language, names.chars);
}

void print_section(Text *text, const Library *library, const char *section, const char *subject) {
    const char *heading = formatted(text->arena, "\n== %s\n", section);
    const char *at = strstr(library->host->text, heading);
    if (!at) at = strstr(common_host, heading);
    if (!at) return;
    at += strlen(heading);
    const char *next = strstr(at - 1, "\n== "), *end = next ? next + 1 : at + strlen(at);
    // HIP's runtime is CUDA's under another name.
    bool renames = !strcmp(library->host->language, "hip");
    for (; at < end; at++) {
        if (renames && !strncmp(at, "cuda", 4)) {
            text_printf(text, at[-1] == '<' ? "hip/hip" : "hip");
            at += 3;
        } else if (*at == '$' || (*at == '@' && subject)) {
            text_printf(text, "%s", *at == '$' ? library->name : subject);
        } else {
            text_printf(text, "%c", *at);
        }
    }
}
