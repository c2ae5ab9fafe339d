/* Carries out request.json, in the folder that takes the results. An execution that was cut short has no result.json.
 */

#include <stdlib.h>

#include "modes.h"
#include "npy.h"

/* A dump is split at most this often to find the tensors that stop the runtime. */
enum { MOST_SPLITS = 32 };

typedef struct {
    const Json *request;
    Engine *engine;
    Json *tensors, *compounds, *skipped;
    int splits;
} Execution;

Engine *loaded_engine(const Json *settings) {
    Engine *engine = engine_open(settings);
    if (!engine_load(engine, NULL)) fail("%s", problem);
    return engine;
}

static bool is_fed(Engine *engine, const Json *request, int sample) {
    Tensors arrays = {0};
    load_sample(request, sample, &arrays);
    bool is_taken = engine_feed(engine, &arrays);
    tensors_clear(&arrays);
    return is_taken;
}

void feed_sample(Engine *engine, const Json *request, int sample) {
    if (!is_fed(engine, request, sample)) fail("%s", problem);
}

double inference_ms(Engine *engine) {
    double started = now_ms();
    if (!engine_infer(engine)) fail("%s", problem);
    return now_ms() - started;
}

void add_footprint(Json *result, Engine *engine) {
    json_add(result, "peak_memory_mb", json_of_number(peak_memory_mb()));
    engine_add_facts(engine, json_add(result, "runtime", json_new(JSON_OBJECT)));
}

/* Text, a sequence or a map is saved as a tree of files, which the host puts together. */
static Json *saved_tree(const Tensor *value) {
    if (value->form == PLAIN) return json_of_text(npy_save(value));
    Json *tree = json_new(value->form == MAP ? JSON_OBJECT : JSON_LIST);
    for (int64_t part = 0; part < value->shape[0]; part++) {
        json_add(tree, value->form == MAP ? (part ? "values" : "keys") : NULL, saved_tree(value->parts[part]));
    }
    return tree;
}

static void save_value(Execution *run, const Named *value, int sample) {
    if (value->tensor->form == PLAIN && value->tensor->type.letter != 'S') {
        list_tensor(run->tensors, value->name, sample, npy_save(value->tensor), value->tensor->type.name);
    } else if (json_has_text(json_get(run->request, "outputs"), value->name)) {
        Json *entry = json_add(run->compounds, NULL, json_new(JSON_LIST));
        json_add(entry, NULL, json_of_text(value->name));
        json_add(entry, NULL, json_of_number(sample));
        json_add(entry, NULL, saved_tree(value->tensor));
    } else {
        json_add(run->skipped, value->name, json_of_text("it is no tensor of numbers, and so cannot be dumped"));
    }
}

static void shorten(Json *list, Json before) {
    list->first = before.first, list->last = before.last, list->count = before.count;
    if (list->last) list->last->next = NULL;
}

/* Unless every sample runs, none is listed. */
static bool save(Execution *run, const Json *samples, const Json *outputs, const Tensors *extra) {
    Tensors names = {0}, wanted = {0};
    EACH(output, outputs) tensors_add(&names, output->text, NULL);
    EACH_NAMED(item, extra) tensors_add(&names, item->name, NULL);
    EACH_NAMED(item, &names) {
        const char *reason = engine_unreadable(run->engine, item->name);
        if (reason) json_add(run->skipped, item->name, json_of_text(reason));
        else tensors_add(&wanted, item->name, NULL);
    }
    Json tensors_before = *run->tensors, compounds_before = *run->compounds;
    bool is_saved = true;
    EACH(each, wanted.count ? samples : NULL) {
        int sample = (int)each->number;
        if (!(is_saved = is_fed(run->engine, run->request, sample) && engine_fetch(run->engine, &wanted))) {
            refuse("Sample %d failed: %s", sample, problem);
            shorten(run->tensors, tensors_before);
            shorten(run->compounds, compounds_before);
            break;
        }
        EACH_NAMED(item, &wanted) save_value(run, item, sample), tensor_drop(item->tensor), item->tensor = NULL;
    }
    tensors_clear(&names);
    tensors_clear(&wanted);
    return is_saved;
}

/* If the runtime fails with these tensors as outputs, each half is tried alone. */
static void dump(Execution *run, Tensors extra, const Json *outputs) {
    if (engine_load(run->engine, &extra) && save(run, json_get(run->request, "dump_samples"), outputs, &extra)) return;
    if (!extra.count) fail("%s", problem);
    const char *reason = text_of("the runtime fails when it is dumped: %.300s", problem);
    if (outputs) dump(run, (Tensors){0}, outputs);
    if (++run->splits > MOST_SPLITS || extra.count == 1) {
        EACH_NAMED(item, &extra) json_add(run->skipped, item->name, json_of_text(reason));
        return;
    }
    size_t half = extra.count / 2;
    dump(run, (Tensors){extra.items, half}, NULL);
    dump(run, (Tensors){extra.items + half, extra.count - half}, NULL);
}

/* Speaks the protocol of `perf stat --control`. */
static void tell_gate(const char *folder, const char *word) {
    FILE *control = open_file(text_of("%s/control", folder), "r+"),
         *answer = open_file(text_of("%s/answer", folder), "r+");
    fprintf(control, "%s\n", word);
    close_file(control);
    getc(answer);
    close_file(answer);
    if (same(word, "disable")) close_file(open_file(text_of("%s/gated", folder), "w"));
}

static Json *timed_loop(Engine *engine, long iterations) {
    const char *gate = getenv("GOLDRUN_GATE"), *warmup = getenv("GOLDRUN_GATE_WARMUP");
    Json *latency_ms = json_new(JSON_LIST);
    for (long iteration = 0; iteration < iterations; iteration++) {
        if (gate && warmup && iteration == atol(warmup)) tell_gate(gate, "enable");
        json_add(latency_ms, NULL, json_of_number(inference_ms(engine)));
    }
    if (gate) tell_gate(gate, "disable");
    return latency_ms;
}

Json *run_once(const Json *request) {
    Json *result = json_new(JSON_OBJECT);
    Execution run = {.request = request, .engine = engine_open(request)};
    run.tensors = json_add(result, "tensors", json_new(JSON_LIST));
    run.compounds = json_add(result, "compounds", json_new(JSON_LIST));
    run.skipped = json_add(result, "skipped", json_new(JSON_OBJECT));
    const Json *outputs = json_get(request, "outputs"), *samples = json_get(request, "output_samples");
    const char *mode = json_text(request, "mode");
    if (same(mode, "dump")) {
        Tensors extra = {0};
        EACH(name, json_get(request, "tensors"))
            if (!json_has_text(outputs, name->text)) tensors_add(&extra, name->text, NULL);
        dump(&run, extra, outputs);
        tensors_clear(&extra);
        if (run.splits && json_first(samples) && !engine_load(run.engine, NULL)) fail("%s", problem);
    } else {
        double started = now_ms();
        if (!engine_load(run.engine, NULL)) fail("%s", problem);
        json_add(result, "load_ms", json_of_number(now_ms() - started));
        feed_sample(run.engine, request, 0);
        json_add(result, "latency_ms", timed_loop(run.engine, (long)json_number(request, "iterations")));
        add_footprint(result, run.engine);
    }
    if (same(mode, "operators")) engine_save_profile(run.engine);
    if (json_first(samples) && !save(&run, samples, outputs, &(Tensors){0})) fail("%s", problem);
    engine_close(run.engine);
    return result;
}

int main(int count, char **arguments) {
    const Json *request = json_read("request.json");
    const char *mode = json_text(request, "mode");
    if (count > 1 && same(arguments[1], "calibrate")) json_write("peaks.json", calibrate(request));
    else if (same(mode, "turns")) json_write("result.json", time_in_turns(request));
    else json_write("result.json", same(mode, "steps") ? run_steps(request) : run_once(request));
    return 0;
}
