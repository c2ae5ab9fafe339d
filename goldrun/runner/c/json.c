#include "json.h"

#include <stdlib.h>
#include <string.h>

Json *json_new(JsonKind kind) {
    Json *value = lasting(sizeof *value);
    value->kind = kind;
    return value;
}

Json *json_of_text(const char *text) {
    Json *value = json_new(JSON_TEXT);
    value->text = text;
    return value;
}

Json *json_of_number(double number) {
    Json *value = json_new(JSON_NUMBER);
    value->number = number;
    return value;
}

Json *json_of_flag(bool flag) {
    Json *value = json_new(JSON_FLAG);
    value->number = flag;
    return value;
}

Json *json_add(Json *parent, const char *key, Json *child) {
    child->key = key;
    child->next = NULL;
    *(parent->last ? &parent->last->next : &parent->first) = child;
    parent->count++;
    return parent->last = child;
}

Json *json_changed(const Json *object, const Json *changes) {
    Json *joined = json_new(JSON_OBJECT);
    const Json *sources[] = {changes, object};
    for (size_t source = 0; source < COUNT_OF(sources); source++) {
        EACH(member, sources[source])
            json_add(joined, member->key, memcpy(lasting(sizeof(Json)), member, sizeof(Json)));
    }
    return joined;
}

const Json *json_first(const Json *list) { return list ? list->first : NULL; }

const Json *json_at(const Json *list, size_t index) {
    EACH(item, list)
        if (!index--) return item;
    return NULL;
}

/* A member that is null counts as missing. */
const Json *json_get(const Json *object, const char *key) {
    EACH(member, object)
        if (same(member->key, key)) return member->kind == JSON_NULL ? NULL : member;
    return NULL;
}

const char *json_text(const Json *object, const char *key) {
    const Json *member = json_get(object, key);
    return member ? member->text : NULL;
}

double json_number(const Json *object, const char *key) {
    const Json *member = json_get(object, key);
    return member ? member->number : 0;
}

size_t json_count(const Json *object, const char *key) {
    const Json *member = json_get(object, key);
    return member ? member->count : 0;
}

bool json_has_text(const Json *list, const char *text) {
    EACH(item, list)
        if (same(item->text, text)) return true;
    return false;
}

bool json_has_number(const Json *list, double number) {
    EACH(item, list)
        if (item->number == number) return true;
    return false;
}

static int next_mark(FILE *file) {
    int mark;
    do mark = getc(file);
    while (mark == ' ' || mark == '\n' || mark == '\r' || mark == '\t' || mark == ',' || mark == ':');
    if (mark == EOF) fail("A JSON file ends too early.");
    return mark;
}

static unsigned read_code(FILE *file) {
    unsigned code;
    if (fscanf(file, "%4x", &code) != 1) fail("A JSON file has a damaged character.");
    return code;
}

/* Reads what follows \u, and returns the number of bytes that it makes in UTF-8. */
static size_t read_character(FILE *file, char *bytes) {
    unsigned code = read_code(file);
    if (code >= 0xD800 && code < 0xDC00 && getc(file) == '\\' && getc(file) == 'u') {
        code = 0x10000 + ((code - 0xD800) << 10) + (read_code(file) - 0xDC00);
    }
    /* Python writes a byte of a path that is no UTF-8 as a lone surrogate. */
    size_t count = code < 0x80 || (code >= 0xDC80 && code < 0xDD00) ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t place = count - 1; place; place--, code >>= 6) bytes[place] = (char)(0x80 | (code & 0x3F));
    bytes[0] = (char)(count == 1 ? code : (0xFF00u >> count) | code);
    return count;
}

static const char *read_text(FILE *file) {
    static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
    size_t length = 0, room = 64;
    char *text = allocate(room);
    for (int mark; (mark = getc(file)) != '"';) {
        if (mark == EOF) fail("A JSON file ends too early.");
        if (length + 5 > room && !(text = realloc(text, room *= 2))) fail("The device has no memory for a text.");
        if (mark != '\\') text[length++] = (char)mark;
        else if ((mark = getc(file)) == 'u') length += read_character(file, text + length);
        else text[length++] = strchr(letters, mark) ? meanings[strchr(letters, mark) - letters] : (char)mark;
    }
    char *kept = memcpy(lasting(length + 1), text, length);
    free(text);
    return kept;
}

static Json *read_value(FILE *file, int mark) {
    if (mark == '"') return json_of_text(read_text(file));
    if (mark == '[' || mark == '{') {
        Json *parent = json_new(mark == '[' ? JSON_LIST : JSON_OBJECT);
        while ((mark = next_mark(file)) != ']' && mark != '}') {
            const char *key = parent->kind == JSON_OBJECT ? read_text(file) : NULL;
            json_add(parent, key, read_value(file, key ? next_mark(file) : mark));
        }
        return parent;
    }
    char word[64];
    ungetc(mark, file);
    if (fscanf(file, "%63[^],} \n]", word) != 1) fail("A JSON file is damaged.");
    if (same(word, "null")) return json_new(JSON_NULL);
    return same(word, "true") || same(word, "false") ? json_of_flag(mark == 't') : json_of_number(strtod(word, NULL));
}

const Json *json_read(const char *path) {
    FILE *file = open_file(path, "r");
    const Json *value = read_value(file, next_mark(file));
    close_file(file);
    return value;
}

static void write_text(FILE *file, const char *text) {
    putc('"', file);
    for (const unsigned char *mark = (const unsigned char *)text; *mark; mark++) {
        if (*mark < ' ' || *mark == '"' || *mark == '\\') fprintf(file, "\\u%04x", *mark);
        else putc(*mark, file);
    }
    putc('"', file);
}

static void write_value(FILE *file, const Json *value) {
    if (value->kind == JSON_NULL) fputs("null", file);
    else if (value->kind == JSON_FLAG) fputs(value->number ? "true" : "false", file);
    else if (value->kind == JSON_NUMBER) fprintf(file, "%.17g", value->number);
    else if (value->kind == JSON_TEXT) write_text(file, value->text);
    else {
        putc(value->kind == JSON_LIST ? '[' : '{', file);
        EACH(item, value) {
            if (item->key) write_text(file, item->key), putc(':', file);
            write_value(file, item);
            if (item->next) putc(',', file);
        }
        putc(value->kind == JSON_LIST ? ']' : '}', file);
    }
}

void json_write(const char *path, const Json *value) {
    FILE *file = open_file(path, "w");
    write_value(file, value);
    close_file(file);
}
