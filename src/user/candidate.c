#include "user/candidate.h"

#include "base/spelling.h"

#include <string.h>

static void add_name(Arena *arena, Scope *scope, Operand operand) {
    EACH (known, *scope)
        if (!strcmp(known->text, operand.text))
            fail(KF_BAD_INPUT, "'%s' names two things that a launch could mean", operand.text);
    PUSH(arena, *scope, operand);
}

static void add_buffer(Session *session, Scope *scope, DeviceBuffer buffer) {
    add_name(&session->bound, scope,
             (Operand){OPERAND_BUFFER, buffer.name, buffer.tensor.dtype, session->buffers.count});
    PUSH(&session->bound, session->buffers, buffer);
}

static Scope function_scope(const OwnKernel *own, const int64_t *sizes, const kf_tensor *args) {
    Arena *arena = &own->session->bound;
    Scope scope = {0};
    EACH (symbol, own->graph->symbols) {
        int64_t value = sizes[(*symbol)->slot];
        add_name(arena, &scope,
                 (Operand){OPERAND_INTEGER, (*symbol)->name, KF_I64, value, (double)value});
    }
    for (int a = 0; a < own->graph->args.count; a++) {
        const Arg *arg = &own->graph->args.items[a];
        if (arg->role != KF_SCALAR) {
            add_buffer(own->session, &scope, (DeviceBuffer){arg->name, arg->role, args[a]});
        } else if (!arg->symbol) {
            Bits bits = tensor_element(&args[a], 0);
            bool real = is_float(arg->dtype);
            add_name(arena, &scope,
                     (Operand){real ? OPERAND_REAL : OPERAND_INTEGER, arg->name, arg->dtype,
                               real ? 0 : bits_to_int(arg->dtype, bits),
                               bits_to_double(arg->dtype, bits)});
        }
    }
    return scope;
}

static void mark_zeroed(Session *session, const char *name) {
    Text names = {&session->bound};
    EACH (buffer, session->buffers) {
        if (buffer->role != KF_OUTPUT) continue;
        text_printf(&names, "%s%s", names.length ? " " : "", buffer->name);
        buffer->zeroed |= !strcmp(buffer->name, name);
    }
    if (!word_among(name, text_string(&names)))
        refuse_choice(&session->bound, "output", name, text_string(&names));
}

void own_kernel_bind(OwnKernel *own, const int64_t *sizes, const kf_tensor *args) {
    Session *session = own->session;
    Arena *arena = &session->bound;
    session_unbind(session);
    Scope scope = function_scope(own, sizes, args);
    EACH (space, own->scratch) {
        int64_t bytes = read_amount(arena, &scope, space->bytes);
        add_buffer(session, &scope,
                   (DeviceBuffer){space->name, KF_OUTPUT, tensor_shaped(arena, KF_U8, 1, &bytes)});
    }
    EACH (name, own->zeroed) mark_zeroed(session, *name);
    Launches launches = {0};
    EACH (text, own->launches) read_launches(arena, &scope, *text, &launches);
    if (!session->ptx) session_load(session, own->path, &launches);
    session_resolve(session, &launches);
}

static void launch_running(void *context) {
    const OwnKernel *own = context;
    session_launch(own->session, own->running);
}

static void run_own(void *context, const CandidateCall *call) {
    OwnKernel *own = context;
    Session *session = own->session;
    bool simulated = session_is_simulated(session), fenced = own->as_hardware || !simulated;
    if (!call->again) own_kernel_bind(own, call->sizes, call->args);
    EACH (buffer, session->buffers) {
        buffer->poisoned = buffer->tensor.data != NULL;
        buffer->fence = fenced && buffer->poisoned ? FENCE_BYTES : 0;
    }
    session_upload(session);
    SimOptions options = own->options;
    options.unchecked |= own->as_hardware;
    EACH (next, session->calls) {
        if (simulated) session_configure(session, options, next->launch, 0, 0);
        own->running = next;
        kf_status status = attempt(launch_running, own);
        if (status == KF_FAULT && simulated && sim_fault() && call->gave_up)
            *call->gave_up = sim_fault()->kind == SIM_FAULT_ENDLESS;
        propagate(status);
    }
    session_download(session);
}

Candidate own_kernel_candidate(OwnKernel *own) { return (Candidate){run_own, own}; }
