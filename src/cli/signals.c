// Ctrl-C and its kin end the command at once, unless that would leave half a file behind.
#include "cli/command.h"

#include <signal.h>
#include <stdatomic.h>

static atomic_bool holding;
static atomic_int held;

// The handler serves once, so a second signal ends the command in any case.
static void on_signal(int number) {
    held = number;
    if (!holding) raise(number);
}

void hold_signals(void) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART}, old;
    holding = true;
    for (int i = 0; i < COUNT_OF(endings); i++)
        if (!sigaction(endings[i], NULL, &old) && old.sa_handler == SIG_DFL)
            sigaction(endings[i], &action, NULL);
}

void release_signals(void) {
    holding = false;
    if (held) raise(held);
}
