/* Takes a model through its samples step by step. schemas/looping.py describes the request. */

#include <limits.h>
#include <stdlib.h>

#include "decoding.h"
#include "modes.h"
#include "stacks.h"

/* A state with more values than this is kept only as it is after the last step. */
enum { LARGE_STATE = 1 << 16, MOST_PARTS = 3 };

typedef struct {
    const Json *request, *asked, *script;
    /* They are in the order of the request's `parts`. */
    Engine *engines[MOST_PARTS];
    int sample;
    long step;
    /* These add up the current step's time in the model, and in the calls around it. */
    double model_ms, calls_ms;
    Json *calls, *prompt_tokens;
    /* These are the inputs as they were last captured, and their files with the latest first. */
    Tensors captured;
    Json *captured_files;
} Stepper;

/* This is one pass through a sample. */
typedef struct {
    const Json *forced;
    long most_steps;
    bool records;
    Stack *stacks;
    Json *latency_ms, *tokens;
} Pass;

static bool is_captured(const Stepper *stepper) {
    EACH(moment, json_get(stepper->asked, "capture")) {
        if (moment->first->number == stepper->sample && moment->last->number == (double)stepper->step) return true;
    }
    return false;
}

/* An array that has not changed since the last capture, such as an encoder's result, is saved once. */
static void capture(Stepper *stepper, const char *part, const Tensors *arrays) {
    Json *entry = json_add(stepper->calls, NULL, json_new(JSON_LIST));
    json_add(entry, NULL, json_of_text(part));
    json_add(entry, NULL, json_of_number(stepper->sample));
    json_add(entry, NULL, json_of_number((double)stepper->step));
    Json *files = json_add(entry, NULL, json_new(JSON_OBJECT));
    EACH_NAMED(item, arrays) {
        bool is_saved = tensors_get(&stepper->captured, item->name) == item->tensor;
        const char *file = is_saved ? json_text(stepper->captured_files, item->name) : npy_save(item->tensor);
        json_add(files, item->name, json_of_text(file));
        tensors_replace(&stepper->captured, item->name, tensor_use(item->tensor));
    }
    stepper->captured_files = json_changed(stepper->captured_files, files);
}

/* The layout has the source's shape, and the order in which the engine returns its axes. */
static Tensor *as_in_the_source(const Tensor *values, const Json *layout) {
    int64_t shape[MOST_AXES];
    int back[MOST_AXES], rank = 0;
    EACH(axis, layout->last) {
        shape[rank] = (int64_t)json_at(layout->first, (size_t)axis->number)->number;
        back[(int)axis->number] = rank++;
    }
    return tensor_transposed(values, rank, shape, back);
}

static void call(void *caller, const char *part, const Tensors *arrays, Tensors *wanted) {
    Stepper *stepper = caller;
    double started = now_ms();
    if (is_captured(stepper)) capture(stepper, part, arrays);
    const Json *settings = json_first(json_get(stepper->request, "parts"));
    Engine **engine = stepper->engines;
    for (; !same(settings->key, part); settings = settings->next) engine++;
    bool is_fed = engine_feed(*engine, arrays);
    double fed = now_ms();
    if (!is_fed || !engine_fetch(*engine, wanted)) {
        fail("Step %ld of sample %d failed%s%s: %s", stepper->step, stepper->sample, *part ? " in the " : "", part,
             problem);
    }
    stepper->model_ms += now_ms() - fed;
    EACH(layout, json_get(settings, "layouts")) {
        Tensor *values = tensors_get(wanted, layout->key);
        if (values) tensors_replace(wanted, layout->key, as_in_the_source(values, layout));
    }
    stepper->calls_ms += now_ms() - started;
}

static void end_stream_step(Stepper *stepper, Pass *pass, Tensors *arrays, const Tensors *results) {
    const Json *feeds = json_get(stepper->script, "feeds");
    EACH(feed, feeds) {
        Tensor *values = tensors_get(results, feed->text);
        if (!values) fail("loop.state feeds '%s' from '%s', but the model has no such output.", feed->key, feed->text);
        tensors_replace(arrays, feed->key, tensor_use(values));
    }
    EACH_NAMED(item, results) {
        bool is_large = tensor_count(item->tensor) > LARGE_STATE && json_has_text(feeds, item->name);
        if (pass->records) stacks_add(&pass->stacks, item->name, item->tensor, is_large);
    }
    json_add(pass->latency_ms, NULL, json_of_number(stepper->model_ms));
}

static void pass_stream(Stepper *stepper, Pass *pass) {
    const Json *files = sample_files(stepper->request, stepper->sample);
    const Json *ports = json_get(json_get(json_get(stepper->script, "parts"), ""), "inputs");
    const Json *outputs = json_get(json_get(json_get(stepper->request, "parts"), ""), "outputs");
    struct Stream {
        const char *name;
        FILE *file;
        Tensor whole;
    } *streams = allocate(ports->count * sizeof *streams);
    struct Stream *end = streams;
    Tensors arrays = {0}, results = {0};
    EACH(port, ports) {
        const char *name = json_text(port, "name");
        if (!same(json_text(port, "role"), "over")) {
            tensors_add(&arrays, name, npy_load(json_text(files, name)));
            continue;
        }
        end->name = name, end->file = npy_open(json_text(files, name), &end->whole);
        if (end->whole.shape[0] < pass->most_steps) pass->most_steps = (long)end->whole.shape[0];
        end++;
    }
    for (stepper->step = 0; stepper->step < pass->most_steps; stepper->step++) {
        for (struct Stream *each = streams; each < end; each++) {
            tensors_replace(&arrays, each->name,
                            npy_read(each->file, each->whole.type, each->whole.rank - 1, each->whole.shape + 1));
        }
        EACH(output, outputs) tensors_add(&results, output->text, NULL);
        stepper->model_ms = 0;
        call(stepper, "", &arrays, &results);
        end_stream_step(stepper, pass, &arrays, &results);
        tensors_clear(&results);
    }
    while (end > streams) close_file((--end)->file);
    tensors_clear(&arrays);
    free(streams);
}

/* A token's latency includes making the inputs and choosing it. */
static void pass_text(Stepper *stepper, Pass *pass) {
    Tensors sample = {0};
    load_sample(stepper->request, stepper->sample, &sample);
    Decoder decoder = decoder_open(stepper->script, sample, call, stepper);
    if (stepper->prompt_tokens->count == (size_t)stepper->sample) {
        json_add(stepper->prompt_tokens, NULL, json_of_number((double)tensor_count(decoder.first_tokens)));
    }
    const Json *forced = json_first(pass->forced);
    int64_t token = 0;
    for (stepper->step = 0; stepper->step < pass->most_steps; stepper->step++) {
        double started = now_ms();
        stepper->model_ms = stepper->calls_ms = 0;
        Tensor *logits = stepper->step ? decoder_advance(&decoder, token) : decoder_prefill(&decoder);
        token = forced ? (int64_t)forced->number : best_token(logits, decoder.settings, stepper->step);
        json_add(pass->latency_ms, NULL, json_of_number(stepper->model_ms + now_ms() - started - stepper->calls_ms));
        json_add(pass->tokens, NULL, json_of_number((double)token));
        if (pass->records) stacks_add(&pass->stacks, "logits", logits, false);
        tensor_drop(logits);
        if (forced ? !(forced = forced->next) : json_has_number(json_get(decoder.settings, "ends"), (double)token))
            break;
    }
    decoder_close(&decoder);
}

static Pass pass_through(Stepper *stepper, int sample, const Json *forced, long most_steps, bool records) {
    long limit = (long)json_number(stepper->script, "steps");
    Pass pass = {forced,
                 limit && limit < most_steps ? limit : most_steps,
                 records,
                 NULL,
                 json_new(JSON_LIST),
                 json_new(JSON_LIST)};
    stepper->sample = sample;
    if (pass.most_steps) (json_get(stepper->script, "decoding") ? pass_text : pass_stream)(stepper, &pass);
    return pass;
}

static const Json *forced_tokens(const Stepper *stepper, int sample) {
    return json_get(json_get(stepper->asked, "forced"), text_of("%d", sample));
}

/* A free run that chose the forced tokens by itself has their logits too. It returns that run's latencies. */
static Json *record_sample(Stepper *stepper, int sample, Json *tensors) {
    Pass free_run = pass_through(stepper, sample, NULL, LONG_MAX, true);
    const Json *forced = forced_tokens(stepper, sample), *expected = json_first(forced);
    Tensor *tokens = tensor_new(dtype_named("int64"), 2, (int64_t[]){1, (int64_t)free_run.tokens->count});
    bool differs = expected && forced->count != free_run.tokens->count;
    size_t step = 0;
    EACH(token, free_run.tokens) {
        tensor_put(tokens, step++, token->number);
        if (expected) differs |= expected->number != token->number, expected = expected->next;
    }
    stacks_close(free_run.stacks, differs ? NULL : tensors, sample);
    if (differs) stacks_close(pass_through(stepper, sample, forced, LONG_MAX, true).stacks, tensors, sample);
    if (step) list_tensor(tensors, "tokens", sample, npy_save(tokens), "int64");
    tensor_drop(tokens);
    return free_run.latency_ms;
}

static void only_capture(Stepper *stepper, int sample) {
    long steps = 0;
    EACH(moment, json_get(stepper->asked, "capture")) {
        if (moment->first->number == sample && moment->last->number >= (double)steps)
            steps = (long)moment->last->number + 1;
    }
    pass_through(stepper, sample, forced_tokens(stepper, sample), steps, false);
}

static void run_samples(Stepper *stepper, Json *result) {
    Json *tensors = json_add(result, "tensors", json_new(JSON_LIST));
    Json *step_ms = json_add(result, "step_ms", json_new(JSON_LIST));
    Json *again_ms = json_add(result, "again_ms", json_new(JSON_LIST));
    int samples = (int)json_number(stepper->asked, "samples");
    size_t timed = 0;
    json_add(result, "warmup_ms",
             pass_through(stepper, 0, NULL, (long)json_number(stepper->asked, "warmup"), false).latency_ms);
    for (int sample = 0; sample < samples; sample++) {
        if (json_number(stepper->asked, "records"))
            timed += json_add(step_ms, NULL, record_sample(stepper, sample, tensors))->count;
        else only_capture(stepper, sample);
    }
    while (timed && (double)timed < json_number(stepper->asked, "least_steps")) {
        Pass again = pass_through(stepper, (int)again_ms->count % samples, NULL, LONG_MAX, false);
        timed += json_add(again_ms, NULL, again.latency_ms)->count;
    }
}

Json *run_steps(const Json *request) {
    Json *result = json_new(JSON_OBJECT);
    const Json *asked = json_get(request, "steps");
    Stepper stepper = {.request = request, .asked = asked, .script = json_get(asked, "script")};
    stepper.calls = json_add(result, "calls", json_new(JSON_LIST));
    stepper.prompt_tokens = json_add(result, "prompt_tokens", json_new(JSON_LIST));
    json_add(result, "skipped", json_new(JSON_OBJECT));
    if (json_count(request, "parts") > MOST_PARTS) fail("The C runner takes a model of at most %d parts.", MOST_PARTS);
    Engine **end = stepper.engines, *main_engine = NULL;
    double started = now_ms();
    EACH(settings, json_get(request, "parts")) {
        *end++ = loaded_engine(settings);
        if (!*settings->key) main_engine = end[-1];
    }
    json_add(result, "load_ms", json_of_number(now_ms() - started));
    run_samples(&stepper, result);
    add_footprint(result, main_engine);
    tensors_clear(&stepper.captured);
    while (end > stepper.engines) engine_close(*--end);
    return result;
}
