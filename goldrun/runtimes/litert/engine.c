/* The C runner's engine for LiteRT. The build's ports.json names and describes the file's inputs and outputs. */

#include "engine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

#define TRY(function, ...) succeeded(#function, LiteRt##function(__VA_ARGS__))
#define MUST(function, ...) (TRY(function, __VA_ARGS__) ? (void)0 : fail("%s", problem))

/* These are the signature's inputs, or its outputs. */
typedef struct {
    size_t count;
    const char **keys;
    LiteRtLayout *layouts;
    LiteRtTensorBuffer *buffers;
} Side;

struct Engine {
    const Json *settings, *ports;
    LiteRtEnvironment environment;
    LiteRtModel model;
    LiteRtOptions options;
    LiteRtCompiledModel compiled;
    LiteRtSignature signature;
    Side inputs, outputs;
    /* These are in the signature's order. */
    Tensors fed;
    /* With the profiler, this lists each run's kernels. */
    Json *runs;
};

static bool succeeded(const char *function, int status) {
    return !status || refuse("LiteRt%s fails with status %d. The lines above may say why.", function, status);
}

static bool runs_on(const Engine *engine, const char *provider) {
    return same(json_text(engine->settings, "provider"), provider);
}

static void keep_payload(void *payload) { (void)payload; }

static void add_options(Engine *engine, const char *name, const char *toml) {
    LiteRtOpaqueOptions opaque;
    MUST(CreateOpaqueOptions, name, (void *)toml, keep_payload, &opaque);
    MUST(AddOpaqueOptions, engine->options, opaque);
}

/* Unless the CPU is allowed beside it, an accelerator must take the whole model. */
static void choose_options(Engine *engine) {
    const Json *settings = engine->settings, *forces = json_get(settings, "forces_fp16");
    bool is_half = same(json_text(settings, "precision"), "fp16") && (!forces || forces->number);
    int threads = (int)json_number(settings, "threads"), accelerators = kLiteRtHwAcceleratorCpu;
    if (runs_on(engine, "gpu") || runs_on(engine, "npu")) {
        accelerators = json_number(settings, "cpu_fallback") ? accelerators : 0;
        accelerators |= runs_on(engine, "gpu") ? kLiteRtHwAcceleratorGpu : kLiteRtHwAcceleratorNpu;
    }
    MUST(CreateOptions, &engine->options);
    MUST(SetOptionsHardwareAccelerators, engine->options, accelerators);
    /* The flag is TFLITE_XNNPACK_DELEGATE_FLAG_FORCE_FP16. Left alone, a GPU computes in float16. */
    add_options(engine, "xnnpack",
                text_of("num_threads = %d\n%s", threads ? threads : usable_cores(), is_half ? "flags = 4\n" : ""));
    if (runs_on(engine, "gpu")) add_options(engine, "gpu_options", is_half ? "precision = 1\n" : "precision = 2\n");
    if (engine->runs) add_options(engine, "runtime_options_string", "enable_profiling = true\n");
}

Engine *engine_open(const Json *settings) {
    Engine *engine = lasting(sizeof *engine);
    const char *folder = json_text(settings, "folder"), *libraries = getenv("GOLDRUN_LIBRARIES");
    *engine = (Engine){.settings = settings, .ports = json_read(text_of("%s/.goldrun/ports.json", folder))};
    if (same(json_text(settings, "mode"), "operators")) engine->runs = json_new(JSON_LIST);
    LiteRtEnvOption places[] = {
        {kLiteRtEnvOptionTagCompilerPluginLibraryDir, {.type = kLiteRtAnyTypeString, .str_value = libraries}},
        {kLiteRtEnvOptionTagDispatchLibraryDir, {.type = kLiteRtAnyTypeString, .str_value = libraries}},
    };
    MUST(CreateEnvironment, runs_on(engine, "npu") && libraries ? (int)COUNT_OF(places) : 0, places,
         &engine->environment);
    MUST(CreateModelFromFile, engine->environment, text_of("%s/model.tflite", folder), &engine->model);
    MUST(GetModelSignature, engine->model, 0, &engine->signature);
    choose_options(engine);
    return engine;
}

static Side side_of(Engine *engine, bool are_inputs) {
    Side side;
    if (are_inputs) MUST(GetNumSignatureInputs, engine->signature, &side.count);
    else MUST(GetNumSignatureOutputs, engine->signature, &side.count);
    side.keys = lasting(side.count * sizeof *side.keys);
    side.layouts = lasting(side.count * sizeof *side.layouts);
    side.buffers = lasting(side.count * sizeof *side.buffers);
    for (size_t index = 0; index < side.count; index++) {
        if (are_inputs) MUST(GetSignatureInputName, engine->signature, index, &side.keys[index]);
        else MUST(GetSignatureOutputName, engine->signature, index, &side.keys[index]);
    }
    return side;
}

/* It never has further outputs, so once is enough. */
bool engine_load(Engine *engine, const Tensors *extra) {
    (void)extra;
    if (engine->compiled) return true;
    if (!TRY(CreateCompiledModel, engine->environment, engine->model, engine->options, &engine->compiled)) {
        if (!runs_on(engine, "gpu") && !runs_on(engine, "npu")) return false;
        return refuse("%s The %s needs its accelerator's library in the SDK, and must take every operator unless "
                      "app.provider_options has cpu_fallback: true.",
                      problem, json_text(engine->settings, "provider"));
    }
    /* This function came with 2.2, so an older library, whose other functions take other arguments, does not link. */
    MUST(GetCompiledModelEnvironment, engine->compiled, &engine->environment);
    engine->inputs = side_of(engine, true), engine->outputs = side_of(engine, false);
    return true;
}

static void free_buffers(Side *side) {
    for (size_t index = 0; index < side->count; index++) {
        if (side->buffers[index]) LiteRtDestroyTensorBuffer(side->buffers[index]);
        side->buffers[index] = NULL;
    }
}

void engine_close(Engine *engine) {
    tensors_clear(&engine->fed);
    free_buffers(&engine->inputs);
    free_buffers(&engine->outputs);
    if (engine->compiled) LiteRtDestroyCompiledModel(engine->compiled);
    LiteRtDestroyOptions(engine->options);
    LiteRtDestroyModel(engine->model);
    LiteRtDestroyEnvironment(engine->environment);
}

/* Returns NULL if an integer does not fit. */
static Tensor *in_integers(const Tensor *values, Dtype type, const Json *port) {
    int bits = 8 * (int)type.size - (type.letter == 'i');
    double highest = ldexp(1, bits) - 1, lowest = type.letter == 'i' ? -ldexp(1, bits) : 0;
    float scale = values->type.letter == 'f' ? (float)json_number(port, "scale") : 0;
    double zero_point = json_number(port, "zero_point");
    Tensor *result = tensor_new(type, values->rank, values->shape);
    for (size_t index = 0, count = tensor_count(values); index < count; index++) {
        double value = tensor_at(values, index);
        if (scale) value = fmin(fmax(nearbyintf((float)value / scale) + zero_point, lowest), highest);
        if (!(value >= lowest && value <= highest)) return tensor_drop(result), NULL;
        tensor_put(result, index, value);
    }
    return result;
}

static Tensor *as_taken(Tensor *given, const Json *port) {
    int order[MOST_AXES], rank = given->rank;
    for (int axis = 0; axis < rank; axis++) order[axis] = !axis ? 0 : axis == rank - 1 ? 1 : axis + 1;
    Tensor *moved =
        json_number(port, "channels_last") ? tensor_transposed(given, rank, given->shape, order) : tensor_use(given);
    Dtype type = dtype_named(json_text(port, "dtype"));
    bool is_rounded = (type.letter == 'i' || type.letter == 'u') && !same(type.name, moved->type.name);
    Tensor *taken = is_rounded ? in_integers(moved, type, port) : tensor_as(moved, type);
    tensor_drop(moved);
    return taken;
}

static bool make_buffers(Engine *engine, Side *side) {
    bool are_inputs = side == &engine->inputs;
    free_buffers(side);
    for (size_t index = 0; index < side->count; index++) {
        LiteRtTensor tensor;
        LiteRtRankedTensorType type;
        LiteRtTensorBufferRequirements needs;
        if (are_inputs) {
            MUST(GetSignatureInputTensorByIndex, engine->signature, index, &tensor);
            MUST(GetCompiledModelInputTensorLayout, engine->compiled, 0, index, &side->layouts[index]);
            MUST(GetCompiledModelInputBufferRequirements, engine->compiled, 0, index, &needs);
        } else {
            MUST(GetSignatureOutputTensorByIndex, engine->signature, index, &tensor);
            MUST(GetCompiledModelOutputBufferRequirements, engine->compiled, 0, index, &needs);
        }
        MUST(GetRankedTensorType, tensor, &type);
        type.layout = side->layouts[index]; /* The signature's own may have open sizes. */
        if (!TRY(CreateManagedTensorBufferFromRequirements, engine->environment, &type, needs, &side->buffers[index]))
            return false;
    }
    return true;
}

static const Json *input_port(const Engine *engine, const char *key) {
    EACH(port, json_get(engine->ports, "inputs"))
        if (same(json_text(port, "key"), key)) return port;
    fail("The file takes '%s', which the case has no input for.", key);
}

static bool resize(Engine *engine) {
    for (size_t index = 0; index < engine->inputs.count; index++) {
        const Tensor *fed = engine->fed.items[index].tensor;
        int sizes[MOST_AXES];
        for (int axis = 0; axis < fed->rank; axis++) sizes[axis] = (int)fed->shape[axis];
        if (!json_count(input_port(engine, engine->inputs.keys[index]), "open_axes")) continue;
        if (!TRY(CompiledModelResizeInputTensor, engine->compiled, 0, index, sizes, (size_t)fed->rank)) return false;
    }
    return TRY(GetCompiledModelOutputTensorLayouts, engine->compiled, 0, engine->outputs.count, engine->outputs.layouts,
               true) &&
           make_buffers(engine, &engine->inputs) && make_buffers(engine, &engine->outputs);
}

bool engine_feed(Engine *engine, const Tensors *arrays) {
    Tensors before = engine->fed;
    bool has_changed = !before.count, is_taken = true;
    engine->fed = (Tensors){0};
    for (size_t index = 0; is_taken && index < engine->inputs.count; index++) {
        const Json *port = input_port(engine, engine->inputs.keys[index]);
        Tensor *given = tensors_get(arrays, port->key), *taken = given ? as_taken(given, port) : NULL;
        is_taken = taken || refuse("The values of '%s' do not fit the %s that the file takes.", port->key,
                                   json_text(port, "dtype"));
        has_changed = has_changed || !taken || !tensor_has_shape(before.items[index].tensor, taken->rank, taken->shape);
        tensors_add(&engine->fed, port->key, taken);
    }
    tensors_clear(&before);
    if (is_taken && (!has_changed || resize(engine))) return true;
    tensors_clear(&engine->fed);
    return false;
}

static bool transfer(LiteRtTensorBuffer buffer, Tensor *tensor, const char *key, bool writes) {
    size_t bytes;
    void *memory;
    MUST(GetTensorBufferPackedSize, buffer, &bytes);
    if (bytes != tensor_bytes(tensor)) return refuse("The file expects another size of '%s'.", key);
    if (!bytes) return true;
    MUST(LockTensorBuffer, buffer, &memory,
         writes ? kLiteRtTensorBufferLockModeWrite : kLiteRtTensorBufferLockModeRead);
    memcpy(writes ? memory : tensor->data, writes ? tensor->data : memory, bytes);
    return TRY(UnlockTensorBuffer, buffer);
}

static void record_kernels(Engine *engine, LiteRtProfiler profiler, double seconds) {
    int count;
    MUST(StopProfiler, profiler);
    MUST(GetNumProfilerEvents, profiler, &count);
    ProfiledEventData *events = allocate((size_t)count * sizeof *events);
    if (count) MUST(GetProfilerEvents, profiler, count, events);
    Json *run = json_add(engine->runs, NULL, json_new(JSON_OBJECT)),
         *kernels = json_add(run, "kernels", json_new(JSON_LIST));
    json_add(run, "seconds", json_of_number(seconds));
    for (const ProfiledEventData *event = events; event < events + count; event++) {
        bool is_delegated = event->event_type == DELEGATE_OPERATOR_INVOKE_EVENT ||
                            event->event_type == DELEGATE_PROFILED_OPERATOR_INVOKE_EVENT;
        if (!is_delegated && (event->event_type != OPERATOR_INVOKE_EVENT || strstr(event->tag, "Delegate"))) continue;
        Json *kernel = json_add(kernels, NULL, json_new(JSON_LIST));
        json_add(kernel, NULL, json_of_text(text_of("%s", event->tag)));
        json_add(kernel, NULL, json_of_number((double)event->elapsed_time_us / 1e6));
        json_add(kernel, NULL, json_of_flag(is_delegated));
    }
    free(events);
}

bool engine_infer(Engine *engine) {
    Side *inputs = &engine->inputs, *outputs = &engine->outputs;
    for (size_t index = 0; index < inputs->count; index++) {
        if (!transfer(inputs->buffers[index], engine->fed.items[index].tensor, inputs->keys[index], true)) return false;
    }
    LiteRtProfiler profiler = NULL;
    if (engine->runs) MUST(CompiledModelGetProfiler, engine->compiled, &profiler);
    if (profiler) MUST(StartProfiler, profiler); /* It drops the last run's events. */
    double started = now_ms();
    if (!TRY(RunCompiledModel, engine->compiled, 0, inputs->count, inputs->buffers, outputs->count, outputs->buffers)) {
        return refuse("%s Without Python, LiteRT needs outputs whose sizes are known beforehand.", problem);
    }
    if (profiler) record_kernels(engine, profiler, (now_ms() - started) / 1e3);
    return true;
}

const char *engine_unreadable(Engine *engine, const char *name) {
    if (json_get(json_get(engine->ports, "outputs"), name)) return NULL;
    bool is_known = json_get(json_get(engine->ports, "tensors"), name);
    return is_known ? "LiteRT's C API shows no intermediate tensors" : "the file has no such tensor";
}

bool engine_fetch(Engine *engine, Tensors *wanted) {
    if (!engine_infer(engine)) return false;
    const Side *outputs = &engine->outputs;
    EACH_NAMED(item, wanted) {
        const Json *port = json_get(json_get(engine->ports, "outputs"), item->name);
        size_t index = 0;
        while (index < outputs->count && !same(outputs->keys[index], json_text(port, "key"))) index++;
        if (index == outputs->count) return refuse("The file has no output '%s'.", item->name);
        int64_t shape[MOST_AXES];
        int rank = outputs->layouts[index].rank;
        for (int axis = 0; axis < rank; axis++) shape[axis] = outputs->layouts[index].dimensions[axis];
        item->tensor = tensor_new(dtype_named(json_text(port, "dtype")), rank, shape);
        if (!transfer(outputs->buffers[index], item->tensor, item->name, false)) return false;
    }
    return true;
}

void engine_save_profile(Engine *engine) { json_write("profile.json", engine->runs); }

void engine_add_facts(Engine *engine, Json *facts) {
    json_add(facts, "runtime", json_of_text("litert"));
    json_add(facts, "provider",
             json_of_text(runs_on(engine, "gpu")   ? "GPU"
                          : runs_on(engine, "npu") ? "NPU"
                                                   : "XNNPACK"));
}
