// Problems that are written in PyTorch need Python, so the command then becomes the package's.
#include "cli/command.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The working folder leaves the search path, so that no file of the user's passes for a module.
static const char starter[] =
    "import importlib.util, runpy, sys\n"
    "sys.path[:] = filter(None, sys.path)\n"
    "if not importlib.util.find_spec('kernfuse'):\n"
    "    print(f'kernfuse: {sys.argv[1]} needs the Python package, which {sys.executable} "
    "lacks;',\n"
    "          'install it, or name another Python in KERNFUSE_PYTHON', file=sys.stderr)\n"
    "    sys.exit(3)\n"
    "runpy.run_module('kernfuse._command', run_name='__main__')\n";

bool checks_submission(int count, char *const *words) {
    for (int i = 0; i < count; i++) {
        if (!strcmp(words[i], "--batch") || !strncmp(words[i], "--batch=", 8)) return true;
        bool is_kernel =
            !strncmp(words[i], "--kernel=", 9) || (i && !strcmp(words[i - 1], "--kernel"));
        if (is_kernel && (ends_with(words[i], ".py") || ends_with(words[i], ".json"))) return true;
    }
    return false;
}

// pip puts the command beside the Python that has the package.
static const char *python(Arena *arena) {
    const char *named = getenv("KERNFUSE_PYTHON");
    if (named && *named) return named;
    char *self = realpath("/proc/self/exe", NULL);
    const char *beside = self ? formatted(arena, "%s/python3", dirname(self)) : "";
    free(self);
    return access(beside, X_OK) == 0 ? beside : "python3";
}

void hand_over(Arena *arena, int count, char *const *words) {
    const char **line = NEW_ARRAY(arena, const char *, count + 4);
    line[0] = python(arena), line[1] = "-c", line[2] = starter;
    for (int i = 0; i < count; i++) line[3 + i] = words[i];
    execvp(line[0], (char *const *)line);
    fail(KF_UNSUPPORTED, "%s needs Python, and cannot run %s: %s", words[0], line[0],
         strerror(errno));
}
