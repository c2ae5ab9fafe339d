/* What every part of the C runner needs: errors, memory and the clock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#define LIKE_PRINTF __attribute__((format(printf, 1, 2)))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Ends the program with this message. */
_Noreturn void fail(const char *format, ...) LIKE_PRINTF;

/* Returns false, and keeps the message in `problem` for a caller that may try something else. */
bool refuse(const char *format, ...) LIKE_PRINTF;
extern const char *problem;

/* The memory is zeroed. The caller frees the first kind, and the second lasts until the program ends. */
void *allocate(size_t bytes);
void *lasting(size_t bytes);
const char *text_of(const char *format, ...) LIKE_PRINTF;
bool same(const char *one, const char *other);

FILE *open_file(const char *path, const char *mode);
void write_bytes(FILE *file, const void *data, size_t bytes);
void close_file(FILE *file);

double now_ms(void);
double peak_memory_mb(void);
int usable_cores(void);
