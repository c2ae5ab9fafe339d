/* Reads the JSON that the host wrote, and writes the answer. Values last until the program ends. */
#pragma once

#include "support.h"

typedef enum { JSON_NULL, JSON_FLAG, JSON_NUMBER, JSON_TEXT, JSON_LIST, JSON_OBJECT } JsonKind;

typedef struct Json {
    JsonKind kind;
    /* Only an object's members have a key. */
    const char *key, *text;
    double number;
    size_t count;
    struct Json *first, *last, *next;
} Json;

/* A missing list counts as an empty one, here and in the functions below. */
#define EACH(item, list) for (const Json *item = json_first(list); item; item = item->next)

const Json *json_read(const char *path);
const Json *json_first(const Json *list);
const Json *json_at(const Json *list, size_t index);
const Json *json_get(const Json *object, const char *key);
const char *json_text(const Json *object, const char *key);
double json_number(const Json *object, const char *key);
size_t json_count(const Json *object, const char *key);
bool json_has_text(const Json *list, const char *text);
bool json_has_number(const Json *list, double number);

Json *json_new(JsonKind kind);
Json *json_of_text(const char *text);
Json *json_of_number(double number);
Json *json_of_flag(bool flag);
/* Returns the child, which then belongs to this parent alone. A list's items have no key. */
Json *json_add(Json *parent, const char *key, Json *child);
/* Returns an object with the members of both. Those of `changes` win. */
Json *json_changed(const Json *object, const Json *changes);
void json_write(const char *path, const Json *value);
