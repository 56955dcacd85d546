#include "data/replace.h"

#include "data/formats.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *folder_of(Arena *arena, const char *path) {
    return dirname(arena_string(arena, path, strlen(path)));
}

const char *resolved_path(Arena *arena, const char *path) {
    enum { MOST_LINKS = 40 };
    char resolved[PATH_MAX];
    if (realpath(path, resolved)) return formatted(arena, "%s", resolved);
    for (int links = 0; links < MOST_LINKS; links++) { // A link may lead to a file yet to be made.
        int length = (int)readlink(path, resolved, sizeof resolved);
        if (length <= 0) break;
        path = *resolved == '/'
                   ? formatted(arena, "%.*s", length, resolved)
                   : formatted(arena, "%s/%.*s", folder_of(arena, path), length, resolved);
    }
    if (!realpath(folder_of(arena, path), resolved)) return path;
    const char *slash = strrchr(path, '/');
    return formatted(arena, "%s/%s", resolved, slash ? slash + 1 : path);
}

typedef struct {
    const char *target, *temporary; // the second only while it exists
} Draft;

typedef struct {
    Arena *arena;
    const NewFile *files;
    Draft *drafts;
    int count, at;
    FILE *open;
} Replacing;

static _Noreturn void fail_with_errno(void) {
    bool mistaken = errno == ENOENT || errno == ENOTDIR || errno == EISDIR || errno == EACCES;
    fail(mistaken ? KF_BAD_INPUT : KF_NO_RESOURCES, "%s", strerror(errno));
}

static void require(bool succeeded) {
    if (!succeeded) fail_with_errno();
}

// The name is random, since a killed process leaves its own behind and process numbers repeat.
static void write_draft(Replacing *r, const NewFile *file, Draft *draft) {
    uint64_t mark;
    require(!getentropy(&mark, sizeof mark));
    draft->target = resolved_path(r->arena, file->path);
    struct stat old;
    bool exists = !stat(draft->target, &old);
    if (exists && !S_ISREG(old.st_mode)) fail(KF_BAD_INPUT, "it is not a file");
    const char *temporary = formatted(r->arena, "%s/kernfuse-%016" PRIx64 ".part",
                                      folder_of(r->arena, draft->target), mark);
    r->open = fopen(temporary, "wbxe");
    if (!r->open) fail_with_errno();
    draft->temporary = temporary;
    if (exists) fchmod(fileno(r->open), old.st_mode & ACCESSPERMS);
    const char *ending = strrchr(file->path, '.');
    if (file->text)
        fputs(file->text, r->open);
    else if (ending && !strcasecmp(ending, ".npy"))
        npy_write(r->arena, r->open, &file->tensors->tensor);
    else
        safetensors_write(r->arena, r->open, file->tensors, file->count);
    require(!fflush(r->open) && !ferror(r->open) && !fsync(fileno(r->open)));
    fclose(r->open);
    r->open = NULL;
}

static void replace_all(void *context) {
    Replacing *r = context;
    for (r->at = 0; r->at < r->count; r->at++) write_draft(r, &r->files[r->at], &r->drafts[r->at]);
    for (r->at = 0; r->at < r->count; r->at++) {
        require(!rename(r->drafts[r->at].temporary, r->drafts[r->at].target));
        r->drafts[r->at].temporary = NULL;
    }
}

void replace_files(Arena *arena, const NewFile *files, int count) {
    Replacing r = {arena, files, NEW_ARRAY(arena, Draft, count), count};
    kf_status status = attempt(replace_all, &r);
    if (status == KF_OK) return;
    if (r.open) fclose(r.open);
    for (int i = 0; i < count; i++)
        if (r.drafts[i].temporary) unlink(r.drafts[i].temporary);
    fail(status, "%s: %s", files[r.at].path, failure_message());
}
