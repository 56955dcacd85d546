// Lets a caller see each kernel of the calls that its own thread makes.
#pragma once

#include "runtime/device.h"

typedef struct {
    void (*notify)(void *context, const Variant *variant, int stage, bool ended);
    void *context;
    bool waits; // a device that queues its work finishes it before each notice
} Observer;

extern _Thread_local const Observer *observer; // or NULL

static inline void notify_observer(const Variant *variant, int stage, bool ended) {
    if (observer) observer->notify(observer->context, variant, stage, ended);
}
