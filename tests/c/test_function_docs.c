// docs/functions.md lists every function of the library, with its signature, and no other.
#include "testing.h"

#include "graph/function.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    Arena arena;
    VEC(const char *) entries; // "name(signature)"
    int found;
} Page;

// A row is: | `name`, `name` | `signature` |
static void read_row(Page *page, char *line) {
    char *rest = NULL, *names = strtok_r(line, "|", &rest);
    const char *signature = strtok_r(strchr(rest, '`'), "`", &rest);
    for (char *name = strtok_r(names, "`, ", &rest); name; name = strtok_r(NULL, "`, ", &rest))
        PUSH(&page->arena, page->entries, formatted(&page->arena, "%s(%s)", name, signature));
}

static void find_entries(const Function *function, void *context) {
    Page *page = context;
    char *rest = NULL,
         *names = arena_string(&page->arena, function->names, strlen(function->names));
    for (char *name = strtok_r(names, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
        const char *wanted = formatted(&page->arena, "%s(%s)", name, function->signature);
        int count = 0;
        EACH (entry, page->entries) count += !strcmp(*entry, wanted);
        if (count != 1) fail_msg("%s is listed %d times", wanted, count);
        page->found++;
    }
}

GUARDED_TEST(the_page_matches_the_tables) {
    Page page = {0};
    char line[2000];
    FILE *file = fopen(SOURCE_DIR "/docs/functions.md", "r");
    ENSURE(file);
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, "| `", 3)) read_row(&page, line);
    fclose(file);
    for_each_function(find_entries, &page);
    assert_int_equal(page.found, page.entries.count);
    arena_free(&page.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_matches_the_tables)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
