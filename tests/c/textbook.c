#include "textbook.h"

#include "runtime/process.h"
#include "user/nvcc.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char *file_text(Arena *arena, const char *path) {
    const char *text = read_whole_file(arena, path, MAX_KERNEL_FILE_BYTES).data;
    if (!text) fail(KF_BAD_INPUT, "%s cannot be read", path);
    return text;
}

static void read_flag(Arena *arena, Textbook *book, char *value) {
    const char *flag = strsep(&value, "="), *name = strsep(&value, "=");
    if (name && !strcmp(flag, "--symmetric"))
        problem_state_symmetry(arena, book->problem, name);
    else if (name && !strcmp(flag, "--zero"))
        PUSH(arena, book->zeroed, name);
    else if (value && !strcmp(flag, "--multiple"))
        problem_state_multiple(arena, book->problem, name, strtol(value, NULL, 10));
    else
        fail(KF_BAD_INPUT, "%s: unknown flag '%s'", book->name, flag);
}

Textbooks read_textbooks(Arena *arena, const char *path) {
    static const char mark[] = "\n// problem ";
    const char *text = file_text(arena, path);
    const char *references = formatted(arena, "%.*skf", (int)strlen(path) - 2, path);
    const char *functions = file_text(arena, references);
    char *absolute = realpath(path, arena_alloc(arena, PATH_MAX, 1));
    const char *ptx = compile_cuda(arena, &(CudaSource){absolute, path, 90}).text;
    Textbooks books = {0};
    while ((text = strstr(text, mark))) {
        text += strlen(mark);
        Textbook book = {.path = path, .ptx = ptx};
        book.comment = arena_string(arena, text, strcspn(text, "\n"));
        char *words = arena_string(arena, text, strcspn(text, ":"));
        book.launch = book.comment + strlen(words) + 1;
        book.name = strsep(&words, " ");
        propagate(kf_parse(functions, strlen(functions), references, book.name, &book.graph));
        book.problem = problem_new(arena, book.graph);
        while (words) read_flag(arena, &book, strsep(&words, " "));
        PUSH(arena, books, book);
    }
    return books;
}
