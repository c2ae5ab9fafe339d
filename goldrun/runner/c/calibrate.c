/* Measures the best rates that this device reaches. */

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "modes.h"

/* A run that is shorter than the second measures the overhead of a call. */
enum { BUDGET_MS = 250, LONG_ENOUGH_MS = 5 };

typedef struct {
    pthread_t thread;
    char *source, *target;
    size_t bytes;
    const void *found;
} Share;

typedef struct {
    Share *shares;
    int threads;
    void *(*work)(void *share);
} Job;

static double fastest_ms(double (*action)(void *), void *subject) {
    double best = INFINITY, total = 0;
    action(subject);
    for (int count = 0; count < 3 || total < BUDGET_MS; count++) {
        double spent = action(subject);
        best = fmin(best, spent), total += spent;
    }
    return best;
}

static double infer_once(void *engine) { return inference_ms(engine); }

/* The batch grows until it keeps the device busy. */
static double runtime_rate(const Json *settings, const Json *model) {
    Json *changes = json_new(JSON_OBJECT);
    json_add(changes, "model", json_of_text(json_text(model, "file")));
    double best = 0, spent_ms = 0;
    for (int batch = 1; batch <= 256 && spent_ms <= LONG_ENOUGH_MS; batch *= 4) {
        int64_t shape[MOST_AXES];
        int rank = 0;
        EACH(size, json_get(model, "shape")) shape[rank] = (int64_t)size->number * (rank ? 1 : batch), rank++;
        Tensor *ones = tensor_new(dtype_named("float32"), rank, shape);
        for (size_t index = 0; index < tensor_count(ones); index++) tensor_put(ones, index, 1);
        Engine *engine = loaded_engine(json_changed(settings, changes));
        if (!engine_feed(engine, &(Tensors){&(Named){"x", ones}, 1})) fail("%s", problem);
        spent_ms = fastest_ms(infer_once, engine);
        best = fmax(best, 1e3 * batch * json_number(model, "flops") / spent_ms);
        engine_close(engine);
        tensor_drop(ones);
    }
    return best;
}

static void *copy_share(void *argument) {
    Share *share = argument;
    return memcpy(share->target, share->source, share->bytes);
}

/* The C library's search reads with the widest registers that the processor has. */
static void *read_share(void *argument) {
    Share *share = argument;
    share->found = memchr(share->source, 0, share->bytes);
    return NULL;
}

static double on_every_thread(void *argument) {
    Job *job = argument;
    double started = now_ms();
    for (Share *share = job->shares; share < job->shares + job->threads; share++) {
        if (pthread_create(&share->thread, NULL, job->work, share)) fail("Cannot start a thread.");
    }
    for (Share *share = job->shares; share < job->shares + job->threads; share++) pthread_join(share->thread, NULL);
    return now_ms() - started;
}

/* Returns the best bytes a second in copying or reading arrays larger than the caches. */
static double bandwidth(int threads) {
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    size_t each = (size_t)fmin(128 << 20, memory / 16) / (size_t)threads, total = each * (size_t)threads;
    char *sources = memset(allocate(total), 1, total), *targets = allocate(total);
    Share *shares = allocate((size_t)threads * sizeof *shares);
    for (size_t index = 0; index < (size_t)threads; index++) {
        shares[index] = (Share){.source = sources + index * each, .target = targets + index * each, .bytes = each};
    }
    double copying_ms = fastest_ms(on_every_thread, &(Job){shares, threads, copy_share});
    double reading_ms = fastest_ms(on_every_thread, &(Job){shares, threads, read_share});
    free(sources), free(targets), free(shares);
    return 1e3 * (double)total * fmax(2 / copying_ms, 1 / reading_ms);
}

Json *calibrate(const Json *request) {
    Json *peaks = json_new(JSON_OBJECT);
    int threads = (int)json_number(request, "threads");
    if (json_number(request, "bandwidth")) {
        json_add(peaks, "bytes_per_s", json_of_number(bandwidth(threads ? threads : usable_cores())));
    }
    double best = 0;
    EACH(model, json_get(request, "models")) best = fmax(best, runtime_rate(json_get(request, "engine"), model));
    if (best) json_add(peaks, "flops_per_s", json_of_number(best));
    return peaks;
}
