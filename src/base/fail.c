#include "base/fail.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 2048 };

static _Thread_local jmp_buf *handler;
static _Thread_local kf_status latest_status;
static _Thread_local char latest_message[MESSAGE_BYTES];

kf_status attempt(void (*body)(void *context), void *context) {
    jmp_buf here;
    jmp_buf *const outer = handler;
    if (_setjmp(here)) {
        handler = outer;
        return latest_status;
    }
    handler = &here;
    body(context);
    handler = outer;
    return KF_OK;
}

__attribute__((format(printf, 2, 0))) static void record(kf_status status, const char *format,
                                                         va_list args) {
    char message[MESSAGE_BYTES] = "";
    vsnprintf(message, sizeof message, format, args);
    memcpy(latest_message, message, sizeof message);
    latest_status = status;
}

void fail(kf_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    record(status, format, args);
    va_end(args);
    _longjmp(*handler, 1);
}

void propagate(kf_status status) {
    if (status != KF_OK) _longjmp(*handler, 1);
}

kf_status refuse(kf_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    record(status, format, args);
    va_end(args);
    return status;
}

const char *failure_message(void) { return latest_message; }
kf_status failure_status(void) { return latest_status; }
