// cmocka, with the headers that it needs first.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#undef fail // The library has a function of this name.
#undef fail_msg
#define fail_msg(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__))

#include "base/fail.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define ON_DEVICE(test, device) {#test " on " device, test, NULL, NULL, device}
#define assert_ok(call) ((call) == KF_OK ? (void)0 : fail_msg("%s", failure_message()))
#define assert_refused(call, status, words)                                                        \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_int_equal(kf_error_status(), status);                                               \
        if (!strstr(kf_error(), words)) fail_msg("'%s' lacks '%s'", kf_error(), words);            \
    } while (0)

// A test whose body may call the library's `fail`.
#define GUARDED_TEST(name)                                                                         \
    static void name##_body(void *context);                                                        \
    TEST(name) { assert_ok(attempt(name##_body, NULL)); }                                          \
    static void name##_body(void *context __attribute__((unused)))
