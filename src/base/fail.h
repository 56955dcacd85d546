// Errors unwind to the innermost `attempt`. Memory lives in arenas, so unwinding leaks nothing;
// code that holds anything else makes an `attempt` of its own and cleans up after it.
#pragma once

#include "kernfuse.h"

#include <stdbool.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

// Runs `body`, and returns the status that it failed with, or KF_OK.
kf_status attempt(void (*body)(void *context), void *context);

// The arguments may include failure_message(), to add a place to an earlier failure.
_Noreturn void fail(kf_status status, const char *format, ...) PRINTF_LIKE(2);
// Passes on this thread's latest failure unless `status` is KF_OK.
void propagate(kf_status status);
// Records a failure without unwinding.
kf_status refuse(kf_status status, const char *format, ...) PRINTF_LIKE(2);

const char *failure_message(void);
kf_status failure_status(void);

// Guards against our own bugs. It stays on in release builds, and never aborts the host.
#define ENSURE(condition)                                                                          \
    ((condition) ? (void)0 : fail(KF_INTERNAL, "internal error in %s: %s", __func__, #condition))
