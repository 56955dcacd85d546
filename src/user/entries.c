// A GPU's driver does not tell a kernel's parameters, so the simulator reads them. It is spared
// the bodies, which may hold instructions that it lacks.
#include "user/session.h"

#include <ctype.h>
#include <string.h>

// The end of the comment, string, word or single character at `at`.
static const char *token_end(const char *at) {
    if (!strncmp(at, "//", 2)) return strchrnul(at, '\n');
    const char *close = !strncmp(at, "/*", 2) ? "*/" : *at == '"' ? "\"" : NULL;
    if (close) {
        const char *end = strstr(at + strlen(close), close);
        return end ? end + strlen(close) : at + strlen(at);
    }
    const char *end = at + 1;
    while (*at == '.' && (isalnum((unsigned char)*end) || *end == '_')) end++;
    return end;
}

const char *empty_entries(Arena *arena, const char *ptx) {
    Text text = {arena};
    text_printf(&text, ".version 8.0\n.target sm_90\n.address_size 64\n");
    const char *entry = NULL;
    for (const char *at = ptx, *end; *at; at = end) {
        end = token_end(at);
        if (!strncmp(at, ".entry", (size_t)(end - at)) && end - at == sizeof ".entry" - 1)
            entry = at;
        if (entry && *at == '{') text_printf(&text, "%.*s{ ret; }\n", (int)(at - entry), entry);
        if (*at == '{' || *at == ';') entry = NULL;
    }
    return text_string(&text);
}
