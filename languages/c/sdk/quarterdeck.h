// Short names for the generated bindings, and a few helpers. The comments in sdk/wit are the reference.
//
// The bindings free what a plugin returns, so that must come from the heap. An instance lasts one
// call, so nothing else needs freeing.

#ifndef QUARTERDECK_H
#define QUARTERDECK_H

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "json.h"
#include "project.h"

// QD(admission_request_t) is the type `request` of the exported interface `admission`.
#define QD(name) exports_quarterdeck_policy_##name
#define QD_CASE(name) EXPORTS_QUARTERDECK_POLICY_##name

// A list of one item, on the heap.
#define QD_ONE(type, ...) {qd_copy(&(type[]){__VA_ARGS__}, sizeof(type)), 1}

typedef project_string_t qd_string;

static inline void *qd_allocate(size_t size) {
    void *memory = calloc(1, size + 1);
    if (!memory) abort();
    return memory;
}

static inline void *qd_copy(const void *from, size_t size) { return memcpy(qd_allocate(size), from, size); }

// Formats text onto the heap.
__attribute__((format(printf, 1, 2))) static inline qd_string qd_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = qd_allocate(length);
    va_start(arguments, format);
    vsnprintf(text, length + 1, format, arguments);
    va_end(arguments);
    return (qd_string){(uint8_t *)text, length};
}

static inline json qd_json(qd_string text) { return (json){(const char *)text.ptr, text.len}; }

// The `settings` of the plugin's `.yaml`.
static inline json qd_settings(void) {
    qd_string text;
    quarterdeck_policy_host_settings(&text);
    return qd_json(text);
}

// A setting that is text, or else the default.
static inline const char *qd_setting(const char *key, const char *otherwise) {
    json text = json_text(json_get(qd_settings(), key));
    return text.start ? qd_copy(text.start, text.length) : otherwise;
}

#endif
