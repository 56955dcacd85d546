#include "runtime/process.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { INPUT, MESSAGES, OUTPUT, FILES };

int memory_file(Bytes contents) {
    int file = memfd_create("kernfuse", MFD_CLOEXEC);
    if (file >= 0 && pwrite(file, contents.data ? contents.data : "", contents.size, 0) ==
                         (ssize_t)contents.size)
        return file;
    int cause = errno;
    if (file >= 0) close(file);
    fail(KF_NO_RESOURCES, "cannot make a file in memory: %s", strerror(cause));
}

static bool read_all(int file, char *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t part = pread(file, data + done, size - done, (off_t)done);
        if (part == 0) errno = EIO;
        if (part <= 0) return false;
        done += (size_t)part;
    }
    return true;
}

Bytes read_whole_file(Arena *arena, const char *path, size_t limit) {
    struct stat facts;
    if (stat(path, &facts) != 0) return (Bytes){0};
    size_t size = (size_t)facts.st_size;
    if (!S_ISREG(facts.st_mode) || size > limit) {
        errno = S_ISDIR(facts.st_mode) ? EISDIR : size > limit ? EFBIG : ESPIPE;
        return (Bytes){0};
    }
    char *data = arena_alloc(arena, size + 1, 1);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return (Bytes){0};
    bool whole = read_all(file, data, size);
    close(file);
    return whole ? (Bytes){data, size} : (Bytes){0};
}

static Bytes contents_of(Arena *arena, int file) {
    struct stat facts;
    char *data = fstat(file, &facts) == 0 ? arena_alloc(arena, (size_t)facts.st_size + 1, 1) : NULL;
    if (!data || !read_all(file, data, (size_t)facts.st_size))
        fail(KF_NO_RESOURCES, "cannot read a compiler's output: %s", strerror(errno));
    return (Bytes){data, (size_t)facts.st_size};
}

typedef struct {
    Arena *arena;
    const char *const *words;
    const char *input;
    int files[FILES];
    Process result;
} Command;

static void execute(void *context) {
    static const int descriptors[] = {INPUT, MESSAGES, MESSAGES, OUTPUT};
    Command *command = context;
    const char *name = command->words[0];
    int *files = command->files, status = 0;
    for (int i = 0; i < FILES; i++)
        files[i] = memory_file((Bytes){command->input, i == INPUT ? strlen(command->input) : 0});
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < COUNT_OF(descriptors); i++)
        posix_spawn_file_actions_adddup2(&actions, files[descriptors[i]], i);
    pid_t child;
    int error = posix_spawnp(&child, name, &actions, NULL, (char *const *)command->words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error == ENOENT) fail(KF_UNSUPPORTED, "there is no %s on PATH", name);
    if (error) fail(KF_NO_RESOURCES, "cannot start %s: %s", name, strerror(error));
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    command->result = (Process){status == 0, contents_of(command->arena, files[MESSAGES]),
                                contents_of(command->arena, files[OUTPUT])};
}

Process run_process(Arena *arena, const char *const *words, const char *input) {
    Command command = {arena, words, input, {-1, -1, -1}};
    kf_status status = attempt(execute, &command);
    for (int i = 0; i < FILES; i++)
        if (command.files[i] >= 0) close(command.files[i]);
    propagate(status);
    return command.result;
}
