#include "support.h"

#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef struct Block {
    struct Block *earlier;
    max_align_t data[];
} Block;

const char *problem = "";
/* The blocks are chained, so that a leak checker can tell them from lost memory. */
Block *latest_block;

_Noreturn void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    _exit(1); /* A runtime's destructors may crash while its threads still run. */
}

void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory) fail("The device has no memory for %zu more bytes.", bytes);
    return memory;
}

void *lasting(size_t bytes) {
    Block *block = allocate(sizeof *block + bytes);
    block->earlier = latest_block;
    latest_block = block;
    return block->data;
}

static const char *formatted(const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = lasting(bytes);
    vsnprintf(text, bytes, format, again);
    va_end(again);
    return text;
}

const char *text_of(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = formatted(format, arguments);
    va_end(arguments);
    return text;
}

bool refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    problem = formatted(format, arguments);
    va_end(arguments);
    return false;
}

bool same(const char *one, const char *other) { return one && other && !strcmp(one, other); }

FILE *open_file(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (!file) fail("Cannot open %s: %s.", path, strerror(errno));
    return file;
}

void write_bytes(FILE *file, const void *data, size_t bytes) {
    if (fwrite(data, 1, bytes, file) != bytes) fail("Cannot write a result: %s.", strerror(errno));
}

void close_file(FILE *file) {
    if (ferror(file) | fclose(file)) fail("Cannot read or write a file: %s.", strerror(errno));
}

double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

/* getrusage would also count the parent's memory from before exec. */
double peak_memory_mb(void) {
    FILE *status = open_file("/proc/self/status", "r");
    char line[256];
    double kilobytes = 0;
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %lf", &kilobytes);
    close_file(status);
    return kilobytes / 1024;
}

int usable_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
}
