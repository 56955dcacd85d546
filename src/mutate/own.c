// Somebody's own kernels as a subject: one module, which every case launches.
#include "mutate/trial.h"

#include "user/candidate.h"

typedef struct {
    Subject subject;
    OwnKernel *own;
} Own;

static void replace(Subject *subject, int module, const char *ptx) {
    Session *session = ((Own *)subject)->own->session;
    session_replace_ptx(session, ptx);
    session->ptx = subject->modules.items[module].ptx; // The mutant's text will not last.
}

static void configure(Subject *subject, SimOptions options, bool as_hardware) {
    OwnKernel *own = ((Own *)subject)->own;
    own->options = options;
    own->as_hardware = as_hardware;
    subject->modules.items->launched = true;
}

Subject *own_subject(Arena *arena, OwnKernel *own) {
    Own *made = NEW(arena, Own);
    *made = (Own){{own_kernel_candidate(own), .replace = replace, .configure = configure}, own};
    Module module = {own->session->ptx, own->path};
    EACH (call, own->session->calls)
        PUSH(arena, module.kernels, formatted(arena, "%s", call->kernel->name));
    PUSH(arena, made->subject.modules, module);
    return &made->subject;
}
