#include "runtime/records.h"

#include "data/replace.h"
#include "runtime/cache_upkeep.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT "kernfuse tuning"

enum { VERSION = 1, MOST_BYTES = 64 << 20 };

static const char *named_path(void) {
    const char *path = secure_getenv("KERNFUSE_TUNING");
    return path && *path ? path : NULL;
}

const char *records_path(Arena *arena) {
    if (named_path()) return named_path();
    const char *folder = cache_folder(arena, false);
    return folder ? formatted(arena, "%s/tuning.json", folder) : NULL;
}

typedef struct {
    Arena *arena;
    const char *path;
    json_t *json; // NULL if there is no file
    Tuning tuning;
    // To save:
    const Record *added;
    int count;
} Shelf;

// ---- Reading ----

static void parse_file(Shelf *s) {
    FILE *file = fopen(s->path, "rbe");
    if (!file && errno == ENOENT) return;
    if (!file) fail(KF_BAD_INPUT, "%s: %s", s->path, strerror(errno));
    struct stat status;
    json_error_t error = {0};
    char start[4] = "";
    bool regular = !fstat(fileno(file), &status) && S_ISREG(status.st_mode);
    bool fits = regular && status.st_size <= MOST_BYTES;
    size_t read = fits ? fread(start, 1, sizeof start, file) : 0;
    if (fits && !fseek(file, memcmp(start, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0, SEEK_SET))
        s->json = json_loadf(file, 0, &error);
    fclose(file);
    if (!regular) fail(KF_BAD_INPUT, "%s: it is not a file", s->path);
    if (!fits)
        fail(KF_UNSUPPORTED, "%s: tuning records may have at most %d bytes", s->path, MOST_BYTES);
    if (is_utf16(start, read)) fail(KF_BAD_INPUT, "%s: " UTF16_COMPLAINT, s->path);
    if (!s->json)
        fail(KF_BAD_INPUT, "%s:%d: these are no tuning records: %s", s->path, error.line,
             error.text);
}

static Record read_record(const Shelf *s, json_t *item, size_t number) {
    Record record = {0};
    json_t *picks, *value;
    json_error_t error;
    if (json_unpack_ex(item, &error, 0, "{ss si ss ss so}", "isa", &record.isa, "threads",
                       &record.threads, "kernel", &record.kernel, "sizes", &record.sizes, "picks",
                       &picks) ||
        json_unpack_ex(picks, &error, 0, "{}"))
        fail(KF_BAD_INPUT, "%s: record %zu: %s", s->path, number, error.text);
    record.isa = formatted(s->arena, "%s", record.isa);
    record.kernel = formatted(s->arena, "%s", record.kernel);
    record.sizes = formatted(s->arena, "%s", record.sizes);
    const char *name;
    json_object_foreach(picks, name, value) {
        if (!json_is_integer(value))
            fail(KF_BAD_INPUT, "%s: record %zu: '%s' is no integer", s->path, number, name);
        PUSH(s->arena, record.picks,
             (Pick){formatted(s->arena, "%s", name), json_integer_value(value)});
    }
    return record;
}

static void read_records(void *context) {
    Shelf *s = context;
    parse_file(s);
    if (!s->json) return;
    const char *format = "";
    int version = 0;
    json_t *items = json_object_get(s->json, "records"), *item;
    json_unpack(s->json, "{ss si}", "format", &format, "version", &version);
    if (!strcmp(format, FORMAT) && version > VERSION)
        fail(KF_UNSUPPORTED,
             "%s holds tuning records of version %d, and this kernfuse reads up to %d: "
             "upgrade it, or name another file in KERNFUSE_TUNING",
             s->path, version, VERSION);
    if (strcmp(format, FORMAT) != 0 || version < 1 || !json_is_array(items))
        fail(KF_BAD_INPUT, "%s: tuning records have a \"format\", a \"version\" and \"records\"",
             s->path);
    size_t i;
    json_array_foreach(items, i, item) {
        Record record = read_record(s, item, i + 1);
        PUSH(s->arena, s->tuning.records, record);
    }
}

Tuning records_load(Arena *arena) {
    Shelf s = {arena, records_path(arena)};
    kf_status status = s.path ? attempt(read_records, &s) : KF_OK;
    json_decref(s.json);
    propagate(status);
    return s.tuning;
}

typedef struct {
    Arena *arena, scratch;
    const Graph *graph;
    const kf_tensor *args;
    const int64_t *sizes;
    Target target;
    int threads;
    Plan *plan;
} Planning;

static void build_plan(void *context) {
    Planning *p = context;
    Tuning tuning = p->target.tuning ? *p->target.tuning : records_load(&p->scratch);
    p->target.tuning = tuning.records.count || tuning.surveys || tuning.seed ? &tuning : NULL;
    p->plan = plan_build(p->arena, p->graph, p->args, p->sizes, p->target, p->threads);
    p->target.tuning = p->plan->target.tuning = NULL;
}

Plan *plan_with_records(Arena *arena, const Graph *graph, const kf_tensor *args,
                        const int64_t *sizes, Target target, int threads) {
    Planning planning = {arena, {0}, graph, args, sizes, target, threads};
    kf_status status = attempt(build_plan, &planning);
    arena_free(&planning.scratch);
    propagate(status);
    return planning.plan;
}

// ---- Writing ----

static void merge_record(Shelf *s, const Record *record) {
    json_t *items = json_object_get(s->json, "records"), *picks = json_object();
    EACH (pick, record->picks) json_object_set_new(picks, pick->name, json_integer(pick->value));
    json_t *item = json_pack("{ss si ss ss so}", "isa", record->isa, "threads", record->threads,
                             "kernel", record->kernel, "sizes", record->sizes, "picks", picks);
    int at = s->tuning.records.count - 1;
    while (at >= 0 && !records_agree(&s->tuning.records.items[at], record)) at--;
    if (at < 0 ? json_array_append_new(items, item) : json_array_set_new(items, (size_t)at, item))
        fail(KF_NO_RESOURCES, "out of memory");
}

// Under the lock, so that no record of another process is lost.
static void rewrite(void *context) {
    Shelf *s = context;
    read_records(s);
    if (!s->json)
        s->json = json_pack("{ss si s[]}", "format", FORMAT, "version", VERSION, "records");
    for (int i = 0; i < s->count; i++) merge_record(s, &s->added[i]);
    size_t length = json_dumpb(s->json, NULL, 0, JSON_INDENT(1));
    char *text = arena_alloc(s->arena, length + 2, 1);
    if (!length || json_dumpb(s->json, text, length, JSON_INDENT(1)) != length)
        fail(KF_NO_RESOURCES, "out of memory");
    text[length] = '\n';
    replace_files(s->arena, &(NewFile){s->path, text}, 1);
}

void records_save(Arena *arena, const Record *records, int count) {
    if (!named_path() && !cache_folder(arena, true))
        fail(KF_NO_RESOURCES,
             "the cache's folder cannot keep tuning records: `kernfuse cache` says "
             "why, and KERNFUSE_TUNING may name another file");
    Shelf s = {arena, records_path(arena), .added = records, .count = count};
    char resolved[PATH_MAX];
    if (realpath(s.path, resolved)) s.path = resolved;
    int folder =
        open(dirname((char *)formatted(arena, "%s", s.path)), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) fail(KF_NO_RESOURCES, "cannot write %s: %s", s.path, strerror(errno));
    flock(folder, LOCK_EX);
    kf_status status = attempt(rewrite, &s);
    close(folder);
    json_decref(s.json);
    propagate(status);
}
