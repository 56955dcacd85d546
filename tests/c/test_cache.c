// The cache on disk, under damage, crowding and sudden death.
#include "testing.h"

#include "base/random.h"
#include "base/text.h"
#include "runtime/cache_upkeep.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>

static Arena arena;
static char root[64], folder[128];

static int make_root(void **state __attribute__((unused))) {
    snprintf(root, sizeof root, "/tmp/kernfuse-test-XXXXXX");
    if (!mkdtemp(root)) return 1;
    snprintf(folder, sizeof folder, "%s/a b/cache", root);
    return setenv("KERNFUSE_CACHE_DIR", folder, 1);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int remove_root(void **state __attribute__((unused))) {
    arena_free(&arena);
    return nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static CacheKey key_of(int n) { return cache_key((const char *)&n, sizeof n); }

static Bytes code_of(int n) {
    Random random = {(uint64_t)n};
    size_t size = 1000 + 10 * (size_t)n;
    char *data = arena_alloc(&arena, size, 1);
    for (size_t i = 0; i < size; i++) data[i] = (char)random_bits(&random);
    return (Bytes){data, size};
}

static const char *path_of(int n) {
    return formatted(&arena, "%s/%016" PRIx64 "%016" PRIx64 ".kfc", folder, key_of(n).words[0],
                     key_of(n).words[1]);
}

static void put(int n) { cache_write(&arena, key_of(n), code_of(n)); }
static bool misses(int n) { return !cache_read(&arena, key_of(n)).data; }
static bool hits(int n) {
    Bytes got = cache_read(&arena, key_of(n)), wanted = code_of(n);
    return got.data && got.size == wanted.size && !memcmp(got.data, wanted.data, got.size);
}

static void age(const char *path, int hours) {
    time_t then = time(NULL) - hours * 3600L;
    assert_int_equal(utime(path, &(struct utimbuf){then, then}), 0);
}

static const char *new_file(const char *path) {
    assert_int_equal(close(open(path, O_WRONLY | O_CREAT, 0600)), 0);
    return path;
}

GUARDED_TEST(entries_come_back_from_a_private_folder) {
    assert_true(misses(1));
    put(1);
    assert_true(hits(1) && misses(2));
    struct stat status;
    assert_int_equal(stat(folder, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0700);
    assert_string_equal(cache_usage(&arena).folder, folder);
    assert_int_equal(cache_usage(&arena).entries, 1);
}

GUARDED_TEST(damage_is_a_miss_and_is_mended) {
    for (int at = 0; at < 1026; at += at < 20 ? 1 : 67) {
        put(1);
        assert_true(hits(1));
        assert_int_equal(truncate(path_of(1), at), 0);
        assert_true(misses(1));
        put(1);
        int fd = open(path_of(1), O_RDWR);
        char byte = 0;
        assert_int_equal(pread(fd, &byte, 1, at), 1);
        byte ^= 4;
        assert_int_equal(pwrite(fd, &byte, 1, at), 1);
        close(fd);
        assert_true(misses(1));
    }
    put(1);
    assert_int_equal(rename(path_of(1), path_of(2)), 0);
    assert_true(misses(2));
}

GUARDED_TEST(what_others_can_write_is_not_used) {
    put(1);
    for (int mode = 0702; mode <= 0720; mode += 016) {
        assert_int_equal(chmod(folder, (mode_t)mode), 0);
        put(2);
        assert_true(misses(1));
        assert_non_null(cache_usage(&arena).problem);
    }
    assert_int_equal(chmod(folder, 0755), 0);
    assert_true(hits(1) && misses(2));
    assert_int_equal(chmod(path_of(1), 0666), 0);
    assert_true(misses(1));
}

GUARDED_TEST(an_unwritable_folder_only_loses_writes) {
    put(1);
    assert_int_equal(chmod(folder, 0500), 0);
    put(2);
    assert_true(hits(1) && (misses(2) || geteuid() == 0));
    assert_int_equal(chmod(folder, 0700), 0);
    setenv("KERNFUSE_CACHE_DIR", formatted(&arena, "%s/below a file", path_of(1)), 1);
    put(3);
    assert_true(misses(3));
    assert_non_null(cache_usage(&arena).problem);
}

GUARDED_TEST(processes_see_whole_entries_only) {
    enum { PROCESSES = 16, KEYS = 4 };
    for (int n = 0; n < KEYS; n++) put(n);
    for (int p = 0; p < PROCESSES; p++) {
        if (fork()) continue;
        for (int round = 0; round < 100; round++) {
            put((p + round) % KEYS);
            if (!hits(round % KEYS)) _exit(1);
        }
        _exit(0);
    }
    for (int p = 0, status; p < PROCESSES; p++) assert_true(wait(&status) > 0 && status == 0);
    assert_int_equal(cache_usage(&arena).entries, KEYS);
}

static void die(int signal __attribute__((unused))) { raise(SIGKILL); }

// Writes entry 1 in a child whose files may not pass `bytes`, and returns how the child ended.
static int put_with_size_limit(rlim_t bytes, void (*on_limit)(int)) {
    int status = 0;
    if (!fork()) {
        signal(SIGXFSZ, on_limit);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes});
        put(1);
        _exit(0);
    }
    wait(&status);
    return status;
}

GUARDED_TEST(a_full_disk_or_a_kill_in_mid_write_keeps_the_old_entry) {
    put(1);
    int64_t bytes = cache_usage(&arena).bytes;
    assert_int_equal(put_with_size_limit(500, SIG_IGN), 0);
    assert_int_equal(cache_usage(&arena).bytes, bytes);
    assert_true(hits(1));
    assert_int_equal(WTERMSIG(put_with_size_limit(0, die)), SIGKILL);
    assert_true(hits(1));
    assert_int_equal(cache_usage(&arena).entries, 1);
    cache_trim(&arena, 0);
    assert_int_equal(rmdir(folder), 0);
}

GUARDED_TEST(trimming_keeps_what_is_in_use_and_what_is_not_ours) {
    for (int n = 0; n < 5; n++) {
        put(n);
        age(path_of(n), 2 + n);
    }
    const char *stale = new_file(formatted(&arena, "%s.tmp1", path_of(7)));
    const char *fresh = new_file(formatted(&arena, "%s.tmp2", path_of(7)));
    const char *foreign = new_file(formatted(&arena, "%s.txt", path_of(7)));
    age(stale, 2);
    assert_true(hits(4));
    cache_trim(&arena, 3 * (16L << 10));
    assert_true(hits(0) && misses(1) && misses(2) && misses(3) && hits(4));
    assert_true(access(stale, F_OK) && !access(fresh, F_OK));
    cache_trim(&arena, 0);
    assert_int_equal(cache_usage(&arena).entries, 0);
    assert_int_equal(access(foreign, F_OK), 0);
}

GUARDED_TEST(writes_keep_the_cache_bounded) {
    put(0);
    assert_int_equal(truncate(path_of(0), CACHE_LIMIT_BYTES), 0); // A hole: it takes no space.
    age(path_of(0), 2);
    for (int n = 1; n < 400; n++) put(n);
    assert_int_equal(cache_usage(&arena).entries, 399);
}

#define IN_FRESH_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FRESH_FOLDER(entries_come_back_from_a_private_folder),
        IN_FRESH_FOLDER(damage_is_a_miss_and_is_mended),
        IN_FRESH_FOLDER(what_others_can_write_is_not_used),
        IN_FRESH_FOLDER(an_unwritable_folder_only_loses_writes),
        IN_FRESH_FOLDER(processes_see_whole_entries_only),
        IN_FRESH_FOLDER(a_full_disk_or_a_kill_in_mid_write_keeps_the_old_entry),
        IN_FRESH_FOLDER(trimming_keeps_what_is_in_use_and_what_is_not_ours),
        IN_FRESH_FOLDER(writes_keep_the_cache_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
