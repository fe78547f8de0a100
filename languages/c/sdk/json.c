#include "json.h"

#include <string.h>

static const char *skip(const char *at, const char *end, const char *characters) {
    while (at < end && strchr(characters, *at)) at++;
    return at;
}

// The first character after the string that starts here.
static const char *past_string(const char *at, const char *end) {
    for (at++; at < end; at++) {
        if (*at == '"') return at + 1;
        if (*at == '\\') at++;
    }
    return end;
}

// The value that starts here.
static json value_at(const char *start, const char *end) {
    const char *at = start;
    for (int depth = 0; at < end;) {
        if (depth == 0 && strchr(",:]} \t\r\n", *at)) break;
        if (*at == '{' || *at == '[') depth++;
        if (*at == '}' || *at == ']') depth--;
        at = *at == '"' ? past_string(at, end) : at + 1;
    }
    return (json){start, (size_t)(at - start)};
}

bool json_next(json *rest, json *key, json *value) {
    if (!rest->start) return false;
    const char *end = rest->start + rest->length, *at = skip(rest->start, end, " \t\r\n");
    if (at == end || !strchr("{[,", *at)) return false;
    *value = value_at(skip(at + 1, end, " \t\r\n"), end);
    at = skip(value->start + value->length, end, " \t\r\n");
    bool has_key = at < end && *at == ':';
    if (key) *key = has_key ? json_text(*value) : (json){0};
    if (has_key) *value = value_at(skip(at + 1, end, " \t\r\n"), end);
    at = value->start + value->length;
    *rest = (json){at, (size_t)(end - at)};
    return value->length > 0;
}

json json_get(json object, const char *key) {
    for (json found, value; json_next(&object, &found, &value);) {
        if (json_is(found, key)) return value;
    }
    return (json){0};
}

json json_text(json value) {
    if (value.length < 2 || *value.start != '"') return (json){0};
    return (json){value.start + 1, value.length - 2};
}

bool json_is(json text, const char *expected) {
    return text.start && text.length == strlen(expected) && memcmp(text.start, expected, text.length) == 0;
}
