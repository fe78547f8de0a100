// Finds values in JSON text where they lie, with no allocation. The host only gives valid JSON.

#ifndef QUARTERDECK_JSON_H
#define QUARTERDECK_JSON_H

#include <stdbool.h>
#include <stddef.h>

// A piece of text. An absent value has a NULL start.
typedef struct {
    const char *start;
    size_t length;
} json;

// The value of a key, if this is an object that has it.
json json_get(json object, const char *key);

// Steps through an object or an array: `rest` starts as the whole, and is used up. `key` may be NULL.
bool json_next(json *rest, json *key, json *value);

// What is between a string's quotes, with its escapes as they are. It is absent for other values.
json json_text(json value);

// Whether a piece of text is exactly this.
bool json_is(json text, const char *expected);

#endif
