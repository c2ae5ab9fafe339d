/* goldrun.h: reads an app's inputs, writes its outputs and dumps, and times it. C99, C++ and CUDA; POSIX.
 *
 *     goldrun_tensor x = goldrun_input("x", GOLDRUN_FLOAT32);
 *     while (goldrun_iterate()) {
 *         goldrun_begin("scale");
 *         ...
 *         goldrun_end();
 *     }
 *     goldrun_output("y", GOLDRUN_FLOAT32, y, x.rank, x.shape);
 *
 * Call it from one thread. Whatever goes wrong is printed, and ends the program with status 1.
 * SPDX-License-Identifier: Apache-2.0
 */
#ifndef GOLDRUN_H
#define GOLDRUN_H

#if defined(__STRICT_ANSI__) && !defined(_POSIX_C_SOURCE)
#define _POSIX_C_SOURCE 200809L
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>

#define GOLDRUN_MAX_RANK 8
#define GOLDRUN_MAX_REGIONS 4096

typedef enum {
    GOLDRUN_FLOAT32, GOLDRUN_FLOAT16, GOLDRUN_FLOAT64, GOLDRUN_BOOL,
    GOLDRUN_INT8, GOLDRUN_INT16, GOLDRUN_INT32, GOLDRUN_INT64,
    GOLDRUN_UINT8, GOLDRUN_UINT16, GOLDRUN_UINT32, GOLDRUN_UINT64
} goldrun_type;

typedef struct {
    void *data; /* In row-major order. A bool takes one byte. */
    size_t count, bytes;
    int rank;
    size_t shape[GOLDRUN_MAX_RANK];
    int on_gpu; /* The config says `location: gpu`, so `data` is a CUDA device pointer. */
} goldrun_tensor;

typedef struct {
    char *name;
    int parent, child, sibling;
    long long started_ns, own_ns, count;
    int has_work;
    double flops, bytes;
} goldrun_region_;

typedef struct {
    int is_ready, profiles, regions, current;
    long iterations, warmup, done, gate_opens;
    FILE *gate_control, *gate_answer;
    long long started_ns, *latency_ns;
    goldrun_region_ region[GOLDRUN_MAX_REGIONS]; /* The first stands for the time outside all others. */
} goldrun_state_type_;

/* Weak, so that all of an app's source files share it. */
__attribute__((weak)) goldrun_state_type_ goldrun_state_;

static inline void goldrun_fail(const char *subject, const char *problem) {
    fprintf(stderr, "goldrun.h: %s: %s\n", subject, problem);
    exit(1);
}

#ifdef __CUDACC__
/* Wrap each CUDA call in this. */
#define goldrun_cuda(call) goldrun_cuda_((call), #call)
static inline void goldrun_cuda_(cudaError_t status, const char *call) {
    if (status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary)
        goldrun_fail("this device has no NVIDIA GPU, or no driver that is new enough", cudaGetErrorString(status));
    if (status != cudaSuccess) goldrun_fail(call, cudaGetErrorString(status));
}
#endif

/* Under CUDA it first waits for the GPU, so that launched kernels count where they were launched. */
static inline long long goldrun_now_ns_(void) {
#ifdef __CUDACC__
    goldrun_cuda_(cudaGetLastError(), "launching a kernel");
    goldrun_cuda_(cudaDeviceSynchronize(), "running a kernel");
#endif
#ifdef CLOCK_MONOTONIC
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
#else
    struct timeval now;
    gettimeofday(&now, NULL);
    return now.tv_sec * 1000000000LL + now.tv_usec * 1000LL;
#endif
}

static inline void *goldrun_allocate_(size_t bytes) {
    void *memory = malloc(bytes ? bytes : 1);
    if (!memory) goldrun_fail("malloc", "out of memory");
    return memory;
}

/* NumPy's name for the type. Its last character is the size in bytes. */
static inline const char *goldrun_descr_(goldrun_type type) {
    static const char names[][4] = {"<f4", "<f2", "<f8", "|b1", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8"};
    const int one = 1;
    if (!*(const char *)&one) goldrun_fail("this processor", "is big-endian, which is not supported");
    return names[type];
}

/* <folder>/<name>.npy. An input's slashes are underscores there; a result's are written as %2F. */
static inline FILE *goldrun_open_(const char *variable, const char *name, int writes) {
    const char *folder = getenv(variable), *letter;
    char *path, *end;
    FILE *file;
    if (!folder) goldrun_fail(variable, "is not set. Run the app through goldrun, or set it to a folder");
    path = (char *)goldrun_allocate_(strlen(folder) + 3 * strlen(name) + 8);
    end = path + sprintf(path, "%s/", folder);
    for (letter = name; *letter; letter++) {
        if (writes && (*letter == '/' || *letter == '%' || (*letter == '.' && letter == name)))
            end += sprintf(end, "%%%02X", *letter);
        else
            *end++ = *letter == '/' ? '_' : *letter;
    }
    strcpy(end, ".npy");
    file = fopen(path, writes ? "wb" : "rb");
    if (!file) goldrun_fail(path, writes ? "cannot be written" : "cannot be read. Check `inputs` and `input_format`");
    free(path);
    return file;
}

static inline int goldrun_is_listed_(const char *variable, const char *name) {
    const char *list = getenv(variable), *at = list;
    size_t length = strlen(name);
    for (; at && *at && (at = strstr(at, name)); at++)
        if ((at == list || at[-1] == '\n') && (at[length] == '\n' || !at[length])) return 1;
    return 0;
}

/* Reads an input, which must be of this type. The app owns the memory. */
static inline goldrun_tensor goldrun_input(const char *name, goldrun_type type) {
    FILE *file = goldrun_open_("GOLDRUN_INPUTS", name, 0);
    unsigned char start[10] = {0};
    char header[512] = {0}, *at, *end;
    size_t length = fread(start, 1, 10, file) == 10 ? start[8] + 256u * start[9] : sizeof header;
    goldrun_tensor tensor;
    memset(&tensor, 0, sizeof tensor);
    if (length >= sizeof header || fread(header, 1, length, file) != length || !strstr(header, "False, 'shape': ("))
        goldrun_fail(name, "is not a row-major .npy file");
    if (!strstr(header, goldrun_descr_(type))) goldrun_fail(name, "has another dtype in the config than in the app");
    tensor.count = 1;
    for (at = strchr(header, '(') + 1;; at = end + (*end == ',')) {
        size_t size = strtoul(at, &end, 10);
        if (end == at) break;
        if (tensor.rank == GOLDRUN_MAX_RANK) goldrun_fail(name, "has too many axes");
        tensor.count *= tensor.shape[tensor.rank++] = size;
    }
    tensor.bytes = tensor.count * (size_t)(goldrun_descr_(type)[2] - '0');
    tensor.data = goldrun_allocate_(tensor.bytes);
    if (fread(tensor.data, 1, tensor.bytes, file) != tensor.bytes) goldrun_fail(name, "is cut short");
    fclose(file);
    if ((tensor.on_gpu = goldrun_is_listed_("GOLDRUN_GPU_INPUTS", name))) {
#ifdef __CUDACC__
        void *on_host = tensor.data;
        goldrun_cuda(cudaMalloc(&tensor.data, tensor.bytes));
        goldrun_cuda(cudaMemcpy(tensor.data, on_host, tensor.bytes, cudaMemcpyHostToDevice));
        free(on_host);
#else
        goldrun_fail(name, "is a GPU input, so read it in a file that is compiled as CUDA");
#endif
    }
    return tensor;
}

static inline void goldrun_write_(const char *variable, const char *name, goldrun_type type, const void *data,
                                  int rank, const size_t *shape) {
    FILE *file = goldrun_open_(variable, name, 1);
    size_t bytes = (size_t)(goldrun_descr_(type)[2] - '0');
    char sizes[GOLDRUN_MAX_RANK * 21 + 1] = "";
    void *copy = NULL;
    int axis, written;
    if (rank < 0 || rank > GOLDRUN_MAX_RANK) goldrun_fail(name, "has too many axes");
    for (axis = 0; axis < rank; axis++) {
        sprintf(sizes + strlen(sizes), "%llu,", (unsigned long long)shape[axis]);
        bytes *= shape[axis];
    }
#ifdef __CUDACC__
    goldrun_cuda(cudaMemcpy(copy = goldrun_allocate_(bytes), data, bytes, cudaMemcpyDefault));
    data = copy;
#endif
    /* The header is padded to 256 bytes. */
    fwrite("\x93NUMPY\x01\x00\xf6\x00", 1, 10, file);
    written = fprintf(file, "{'descr': '%s', 'fortran_order': False, 'shape': (%s)}", goldrun_descr_(type), sizes);
    fprintf(file, "%*s\n", 245 - written, "");
    if (fwrite(data, 1, bytes, file) != bytes || fclose(file)) goldrun_fail(name, "cannot be written. Is the disk full?");
    free(copy);
}

/* Under CUDA, `data` may be on the host or on the GPU. */
static inline void goldrun_output(const char *name, goldrun_type type, const void *data, int rank, const size_t *shape) {
    goldrun_write_("GOLDRUN_OUTPUTS", name, type, data, rank, shape);
}

static inline void goldrun_report_(void) {
    const goldrun_state_type_ *state = &goldrun_state_;
    const char *path = getenv("GOLDRUN_REPORT");
    FILE *report = path ? fopen(path, "w") : NULL, *status = report ? fopen("/proc/self/status", "r") : NULL;
    char line[256];
    long index;
    if (!report) return;
    while (status && fgets(line, sizeof line, status))
        if (sscanf(line, "VmHWM: %ld", &index) == 1) fprintf(report, "peak_kb %ld\n", index);
    if (status) fclose(status);
    for (index = 0; index < state->done; index++) fprintf(report, "iteration %lld\n", state->latency_ns[index]);
    for (index = 1; index <= state->regions; index++) {
        const goldrun_region_ *region = &state->region[index];
        fprintf(report, "region %d %lld %lld %s\n", region->parent, region->count, region->own_ns, region->name);
        if (region->has_work) fprintf(report, "work %.0f %.0f\n", region->flops, region->bytes);
    }
    fprintf(report, "end\n");
    fclose(report);
}

static inline long goldrun_setting_(const char *variable, long otherwise) {
    const char *text = getenv(variable);
    return text ? atol(text) : otherwise;
}

static inline FILE *goldrun_gate_file_(const char *name, const char *mode) {
    const char *folder = getenv("GOLDRUN_GATE");
    char *path = (char *)goldrun_allocate_(strlen(folder) + strlen(name) + 2);
    FILE *file;
    sprintf(path, "%s/%s", folder, name);
    if (!(file = fopen(path, mode))) goldrun_fail(path, "cannot be opened to count events");
    free(path);
    return file;
}

/* Starts or stops whatever counts events, in the protocol of `perf stat --control`. */
static inline void goldrun_gate_(const char *word) {
    char answer[16];
    fputs(word, goldrun_state_.gate_control);
    if (fflush(goldrun_state_.gate_control) || !fgets(answer, sizeof answer, goldrun_state_.gate_answer))
        goldrun_fail("the event counter", "does not answer");
}

static inline goldrun_state_type_ *goldrun_ready_(void) {
    goldrun_state_type_ *state = &goldrun_state_;
    if (!state->is_ready) {
        state->is_ready = 1;
        state->iterations = goldrun_setting_("GOLDRUN_ITERATIONS", 1);
        state->warmup = goldrun_setting_("GOLDRUN_WARMUP", 0);
        state->profiles = goldrun_setting_("GOLDRUN_REGIONS", 0) != 0;
        state->latency_ns = (long long *)goldrun_allocate_((size_t)state->iterations * sizeof(long long));
        if ((state->gate_opens = goldrun_setting_("GOLDRUN_GATE_WARMUP", -1)) >= 0) {
            state->gate_control = goldrun_gate_file_("control", "w");
            state->gate_answer = goldrun_gate_file_("answer", "r");
        }
        atexit(goldrun_report_);
    }
    return state;
}

/* True in the one execution that dumps. Use it to skip work that only a dump needs. */
static inline int goldrun_dumping(void) { return getenv("GOLDRUN_DUMPS") != NULL; }

/* An intermediate tensor. Except in the execution that dumps, it does nothing. */
static inline void goldrun_dump(const char *name, goldrun_type type, const void *data, int rank, const size_t *shape) {
    if (goldrun_dumping()) goldrun_write_("GOLDRUN_DUMPS", name, type, data, rank, shape);
}

/* The condition of the timed loop. Every iteration must start from the same inputs. */
static inline int goldrun_iterate(void) {
    goldrun_state_type_ *state = goldrun_ready_();
    if (state->current) goldrun_fail(state->region[state->current].name, "is a region without its goldrun_end");
    if (state->started_ns) state->latency_ns[state->done++] = goldrun_now_ns_() - state->started_ns;
    if (state->gate_control && state->done == state->gate_opens) goldrun_gate_("enable\n");
    if (state->gate_control && state->done == state->iterations) {
        goldrun_gate_("disable\n");
        fclose(goldrun_gate_file_("gated", "w"));
        state->gate_control = NULL;
    }
    state->started_ns = state->done < state->iterations ? goldrun_now_ns_() : 0;
    return state->done < state->iterations;
}

/* Starts a named region, which may lie inside another. Only the execution that profiles reads the clock. */
static inline void goldrun_begin(const char *name) {
    goldrun_state_type_ *state = goldrun_ready_();
    goldrun_region_ *parent = &state->region[state->current];
    int index = parent->child;
    if (!state->profiles) return;
    while (index && strcmp(state->region[index].name, name)) index = state->region[index].sibling;
    if (!index) {
        if ((index = ++state->regions) == GOLDRUN_MAX_REGIONS) goldrun_fail(name, "is one region too many");
        state->region[index].name = strcpy((char *)goldrun_allocate_(strlen(name) + 1), name);
        state->region[index].parent = state->current;
        state->region[index].sibling = parent->child;
        parent->child = index;
    }
    state->current = index;
    state->region[index].started_ns = goldrun_now_ns_();
}

/* Warm-up is left out, and so is what follows the loop. */
static inline int goldrun_is_measured_(void) {
    return goldrun_state_.done >= goldrun_state_.warmup && goldrun_state_.done < goldrun_state_.iterations;
}

/* Adds to what the innermost region did: operations, a multiply-add being two, and bytes read and written. */
static inline void goldrun_work(double flops, double bytes) {
    goldrun_state_type_ *state = goldrun_ready_();
    goldrun_region_ *region = &state->region[state->current];
    if (!state->profiles || !goldrun_is_measured_()) return;
    if (!state->current) goldrun_fail("goldrun_work", "is outside any region");
    if (!(flops >= 0 && flops < 1e30 && bytes >= 0 && bytes < 1e30)) goldrun_fail("goldrun_work", "takes two counts");
    region->has_work = 1;
    region->flops += flops;
    region->bytes += bytes;
}

static inline void goldrun_end(void) {
    goldrun_state_type_ *state = goldrun_ready_();
    goldrun_region_ *region = &state->region[state->current];
    long long elapsed_ns;
    if (!state->profiles) return;
    if (!state->current) goldrun_fail("goldrun_end", "has no goldrun_begin");
    elapsed_ns = goldrun_now_ns_() - region->started_ns;
    state->current = region->parent;
    if (!goldrun_is_measured_()) return;
    region->count++;
    region->own_ns += elapsed_ns;
    state->region[region->parent].own_ns -= elapsed_ns;
}

#endif
