// What the calls that build a graph need of those that read text.
#pragma once

#include "graph/function.h"

// kf_call_text, with values in place of handles.
Value call_text(Graph *graph, const char *text, size_t length, const char *path, const char *entry,
                int count, const Value *args);
