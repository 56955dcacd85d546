// One file per entry, named by its key: a checksum, then the code. A file is written under a
// temporary name and renamed, and the checksum catches whatever a crash of the machine leaves.
#include "runtime/cache_upkeep.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#define ENTRY_SUFFIX ".kfc"
#define TEMPORARY_SUFFIX ENTRY_SUFFIX ".tmp"

enum {
    KEY_DIGITS = 32,
    NAME_BYTES = 96,
    LARGEST_ENTRY = CACHE_LIMIT_BYTES / 8,
    LEAST_CHARGE = 16 << 10, // An entry counts as at least this, which bounds their number too.
    BYTES_PER_TRIM = 1 << 20,
    HOUR = 3600,
};

CacheKey cache_key(const char *text, size_t length) {
    XXH128_hash_t hash = XXH3_128bits(text, length);
    return (CacheKey){{hash.high64, hash.low64}};
}

// Seeded by the key, so that a whole entry under the wrong name is damaged too.
static XXH128_hash_t checksum(CacheKey key, Bytes code) {
    return XXH3_128bits_withSeed(code.data, code.size, key.words[0] ^ key.words[1]);
}

static void name_entry(char *name, CacheKey key, const char *suffix) {
    snprintf(name, NAME_BYTES, "%016" PRIx64 "%016" PRIx64 "%s", key.words[0], key.words[1],
             suffix);
}

// ---- The folder ----

typedef struct {
    char path[PATH_MAX];
    int fd;              // -1 if the folder is absent or must not be used
    const char *problem; // NULL if it is merely absent
} Folder;

static bool find_path(char *path) {
    const char *own = secure_getenv("KERNFUSE_CACHE_DIR"), *xdg = secure_getenv("XDG_CACHE_HOME"),
               *home = secure_getenv("HOME");
    int length = own && *own          ? snprintf(path, PATH_MAX, "%s", own)
                 : xdg && *xdg == '/' ? snprintf(path, PATH_MAX, "%s/kernfuse", xdg)
                 : home && *home      ? snprintf(path, PATH_MAX, "%s/.cache/kernfuse", home)
                                      : 0;
    return length > 0 && length < PATH_MAX;
}

// A failure shows when the folder is opened.
static void make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    mkdir(path, S_IRWXU);
}

// Entries are loaded as code, so nobody else may have had a hand in them.
static bool is_private(const struct stat *status) {
    return status->st_uid == geteuid() && !(status->st_mode & (S_IWGRP | S_IWOTH));
}

// Files are then reached through `fd`, so the folder that was checked is the one that is used.
static Folder open_folder(bool create) {
    Folder folder = {.fd = -1};
    if (!find_path(folder.path)) {
        folder.problem = "neither KERNFUSE_CACHE_DIR nor HOME names a folder";
        return folder;
    }
    if (create) make_folders(folder.path);
    int fd = open(folder.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (fd < 0) {
        if (errno != ENOENT) folder.problem = "it cannot be opened as a folder";
    } else if (fstat(fd, &status) || !is_private(&status)) {
        folder.problem = "somebody else owns it or can write to it";
        close(fd);
    } else {
        folder.fd = fd;
    }
    return folder;
}

const char *cache_folder(Arena *arena, bool create) {
    Folder folder = open_folder(create);
    if (folder.fd < 0) return NULL;
    close(folder.fd);
    return arena_string(arena, folder.path, strlen(folder.path));
}

// ---- Entries ----

typedef struct {
    Arena *arena;
    CacheKey key;
    int fd;
    Bytes code;
} Reading;

static void read_entry(void *context) {
    Reading *reading = context;
    XXH128_hash_t stored;
    struct stat status;
    if (fstat(reading->fd, &status) || !S_ISREG(status.st_mode) || !is_private(&status) ||
        status.st_size < (off_t)sizeof stored || status.st_size > LARGEST_ENTRY)
        return;
    size_t size = (size_t)status.st_size - sizeof stored;
    struct iovec parts[] = {{&stored, sizeof stored}, {arena_alloc(reading->arena, size, 1), size}};
    Bytes code = {parts[1].iov_base, size};
    if (readv(reading->fd, parts, 2) != status.st_size ||
        !XXH128_isEqual(stored, checksum(reading->key, code)))
        return;
    if (time(NULL) - status.st_mtime > HOUR) futimens(reading->fd, NULL); // It is still in use.
    reading->code = code;
}

Bytes cache_read(Arena *arena, CacheKey key) {
    int folder = open_folder(false).fd;
    if (folder < 0) return (Bytes){0};
    char name[NAME_BYTES];
    name_entry(name, key, ENTRY_SUFFIX);
    Reading reading = {arena, key,
                       openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
    close(folder);
    if (reading.fd < 0) return (Bytes){0};
    attempt(read_entry, &reading);
    close(reading.fd);
    return reading.code;
}

static void write_entry(int folder, CacheKey key, Bytes code) {
    static atomic_uint serial;
    char name[NAME_BYTES], temporary[NAME_BYTES], suffix[NAME_BYTES - KEY_DIGITS];
    snprintf(suffix, sizeof suffix, TEMPORARY_SUFFIX "%d-%u-%x", (int)getpid(), serial++,
             (unsigned)time(NULL));
    name_entry(temporary, key, suffix);
    name_entry(name, key, ENTRY_SUFFIX);
    int fd = openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0) return;
    XXH128_hash_t sum = checksum(key, code);
    struct iovec parts[] = {{&sum, sizeof sum}, {(void *)code.data, code.size}};
    bool whole = writev(fd, parts, 2) == (ssize_t)(sizeof sum + code.size);
    if (close(fd) || !whole || renameat(folder, temporary, folder, name))
        unlinkat(folder, temporary, 0);
}

void cache_write(Arena *scratch, CacheKey key, Bytes code) {
    if (code.size > LARGEST_ENTRY - sizeof(XXH128_hash_t)) return;
    int folder = open_folder(true).fd;
    if (folder < 0) return;
    write_entry(folder, key, code);
    close(folder);
    // Keys are random, so all processes together trim once per BYTES_PER_TRIM with nothing shared.
    if (key.words[1] % BYTES_PER_TRIM < MAX(code.size, LEAST_CHARGE))
        cache_trim(scratch, CACHE_LIMIT_BYTES);
}

// ---- Upkeep ----

typedef struct {
    const char *name;
    int64_t bytes;
    time_t used;
    bool temporary;
} File;

typedef struct {
    Arena *arena;
    DIR *folder;
    int fd; // the folder's
    VEC(File) files;
} Listing;

static void list_files(void *context) {
    Listing *listing = context;
    for (const struct dirent *item; (item = readdir(listing->folder));) {
        const char *name = item->d_name;
        if (strspn(name, "0123456789abcdef") != KEY_DIGITS) continue;
        bool temporary = !strncmp(name + KEY_DIGITS, TEMPORARY_SUFFIX, strlen(TEMPORARY_SUFFIX));
        struct stat status;
        if ((!temporary && strcmp(name + KEY_DIGITS, ENTRY_SUFFIX) != 0) ||
            fstatat(listing->fd, name, &status, AT_SYMLINK_NOFOLLOW))
            continue;
        PUSH(listing->arena, listing->files,
             (File){arena_string(listing->arena, name, strlen(name)), status.st_size,
                    status.st_mtime, temporary});
    }
}

// Takes over `fd`. The caller closes `folder` unless it is NULL.
static Listing open_listing(Arena *arena, int fd) {
    Listing listing = {arena, fd < 0 ? NULL : fdopendir(fd), fd};
    if (listing.folder) attempt(list_files, &listing);
    if (!listing.folder && fd >= 0) close(fd);
    return listing;
}

static int newest_first(const void *a, const void *b) {
    const File *left = a, *right = b;
    return (left->used < right->used) - (left->used > right->used);
}

void cache_trim(Arena *scratch, int64_t limit) {
    Listing listing = open_listing(scratch, open_folder(false).fd);
    if (!listing.folder) return;
    if (listing.files.count)
        qsort(listing.files.items, (size_t)listing.files.count, sizeof(File), newest_first);
    int64_t total = 0;
    time_t now = time(NULL);
    EACH (file, listing.files) {
        bool abandoned = file->temporary && now - file->used > HOUR;
        if (!abandoned) total += MAX(file->bytes, LEAST_CHARGE);
        if (abandoned || total > limit) unlinkat(listing.fd, file->name, 0);
    }
    closedir(listing.folder);
}

CacheUsage cache_usage(Arena *arena) {
    Folder folder = open_folder(false);
    CacheUsage usage = {.problem = folder.problem};
    if (folder.fd >= 0 && faccessat(folder.fd, ".", W_OK, AT_EACCESS))
        usage.problem = "it is read-only";
    Listing listing = open_listing(arena, folder.fd);
    if (listing.folder) closedir(listing.folder);
    EACH (file, listing.files) {
        usage.entries += !file->temporary;
        usage.bytes += file->bytes;
    }
    usage.folder = arena_string(arena, folder.path, strlen(folder.path));
    return usage;
}
