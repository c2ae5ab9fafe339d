/* The C runner's engine for ONNX Runtime. It sets a session up as engine.py does. */

#include "engine.h"

#include <strings.h>
#include <unistd.h>

#include "providers.h"

/* The places in this list are the numbers of ONNX's element types. */
static const char *const TYPES[] = {NULL,     "float32", "uint8",  "int8", "uint16",  "int16",
                                    "int32",  "int64",   "string", "bool", "float16", "float64",
                                    "uint32", "uint64",  NULL,     NULL,   "bfloat16"};
/* These compile nodes, so an attempt to save the graph fails, and only after all that work. */
static const char *const COMPILING[] = {"Tensorrt", "NvTensorRTRTX", "MIGraphX", "OpenVINO", "QNN",
                                        "CoreML",   "Nnapi",         "VitisAI",  "Dnnl"};

const OrtApi *ort;

/* These are a session's inputs, or its outputs. One that goldrun cannot read has no type. */
typedef struct {
    size_t count;
    const char **names, **types;
    OrtValue **values;
} Ports;

struct Engine {
    const Json *settings;
    const char *provider;
    OrtEnv *environment;
    OrtMemoryInfo *on_the_cpu;
    OrtAllocator *allocator;
    OrtSession *session;
    Ports inputs, outputs;
    /* These hold the memory of the inputs' values. */
    Tensors fed;
};

static const char *type_name(ONNXTensorElementDataType type) {
    return (size_t)type < COUNT_OF(TYPES) ? TYPES[type] : NULL;
}

Engine *engine_open(const Json *settings) {
    if (!(ort = OrtGetApiBase()->GetApi(ORT_API_VERSION))) fail("The SDK's library is older than its headers.");
    Engine *engine = lasting(sizeof *engine);
    *engine = (Engine){.settings = settings, .provider = find_provider(settings)};
    MUST(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "goldrun", &engine->environment));
    MUST(ort->DisableTelemetryEvents(engine->environment));
    MUST(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &engine->on_the_cpu));
    MUST(ort->GetAllocatorWithDefaultOptions(&engine->allocator));
    return engine;
}

static void release_values(Ports *ports) {
    for (size_t index = 0; index < ports->count; index++)
        ort->ReleaseValue(ports->values[index]), ports->values[index] = NULL;
}

static void unload(Engine *engine) {
    release_values(&engine->inputs);
    tensors_clear(&engine->fed);
    ort->ReleaseSession(engine->session);
    engine->session = NULL;
}

void engine_close(Engine *engine) {
    unload(engine);
    ort->ReleaseMemoryInfo(engine->on_the_cpu);
    ort->ReleaseEnv(engine->environment);
}

static OrtSessionOptions *session_options(const Json *settings) {
    OrtSessionOptions *options;
    const char *level = json_text(settings, "optimization"), *mode = json_text(settings, "mode");
    MUST(ort->CreateSessionOptions(&options));
    MUST(ort->SetSessionGraphOptimizationLevel(options, same(level, "none")       ? ORT_DISABLE_ALL
                                                        : same(level, "basic")    ? ORT_ENABLE_BASIC
                                                        : same(level, "extended") ? ORT_ENABLE_EXTENDED
                                                                                  : ORT_ENABLE_ALL));
    MUST(ort->SetIntraOpNumThreads(options, (int)json_number(settings, "threads")));
    MUST(ort->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_ERROR));
    if (json_number(settings, "emulated")) {
        /* engine.py says why no buffer may be reused. The C API has no switch for that, but this mode reuses none. */
        MUST(ort->SetSessionExecutionMode(options, ORT_PARALLEL));
        MUST(ort->SetInterOpNumThreads(options, 1));
    }
    if (same(mode, "operators")) MUST(ort->EnableProfiling(options, "trace"));
    if (same(mode, "turns")) MUST(ort->AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
    EACH(entry, json_get(settings, "session_config"))
        MUST(ort->AddSessionConfigEntry(options, entry->key, entry->text));
    return options;
}

static Ports ports_of(Engine *engine, bool are_inputs) {
    Ports ports;
    MUST((are_inputs ? ort->SessionGetInputCount : ort->SessionGetOutputCount)(engine->session, &ports.count));
    size_t bytes = ports.count * sizeof(void *);
    ports.names = lasting(bytes), ports.types = lasting(bytes), ports.values = lasting(bytes);
    for (size_t index = 0; index < ports.count; index++) {
        char *name;
        OrtTypeInfo *info;
        ONNXType form;
        const OrtTensorTypeAndShapeInfo *tensor = NULL;
        ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
        MUST((are_inputs ? ort->SessionGetInputName : ort->SessionGetOutputName)(engine->session, index,
                                                                                 engine->allocator, &name));
        MUST(
            (are_inputs ? ort->SessionGetInputTypeInfo : ort->SessionGetOutputTypeInfo)(engine->session, index, &info));
        MUST(ort->GetOnnxTypeFromTypeInfo(info, &form));
        if (form == ONNX_TYPE_TENSOR) MUST(ort->CastTypeInfoToTensorInfo(info, &tensor));
        if (tensor) MUST(ort->GetTensorElementType(tensor, &type));
        ports.names[index] = text_of("%s", name);
        ports.types[index] = form == ONNX_TYPE_SEQUENCE || form == ONNX_TYPE_MAP ? "parts" : type_name(type);
        MUST(ort->AllocatorFree(engine->allocator, name));
        ort->ReleaseTypeInfo(info);
    }
    return ports;
}

/* With `saves_graph`, it leaves the optimised graph, which tells what was fused. */
static bool open_session(Engine *engine, const char *model, bool saves_graph) {
    static const char graph[] = "optimised.onnx", weights[] = "optimised.weights";
    OrtSessionOptions *options = session_options(engine->settings);
    if (saves_graph) {
        MUST(ort->SetOptimizedModelFilePath(options, graph));
        MUST(ort->AddSessionConfigEntry(options, "session.optimized_model_external_initializers_file_name", weights));
    }
    bool is_open = add_provider(options, engine->provider, engine->settings, model) &&
                   succeeded(ort->CreateSession(engine->environment, model, options, &engine->session));
    ort->ReleaseSessionOptions(options);
    if (saves_graph) remove(weights);
    if (saves_graph && !is_open) remove(graph);
    if (is_open) engine->inputs = ports_of(engine, true), engine->outputs = ports_of(engine, false);
    return is_open;
}

/* Protobuf merges messages that follow each other, so a suffix turns a tensor into an output. */
static const char *merged_model(const Json *settings, const Tensors *extra) {
    static char block[1 << 16];
    const char *model = json_text(settings, "model");
    /* Weight files are found relative to the model. */
    const char *path =
        json_number(settings, "has_weight_files") ? text_of("%s.%d.onnx", model, (int)getpid()) : "merged.onnx";
    FILE *source = open_file(model, "rb"), *merged = open_file(path, "wb");
    for (size_t bytes; (bytes = fread(block, 1, sizeof block, source));) write_bytes(merged, block, bytes);
    EACH_NAMED(item, extra) {
        for (const char *digits = json_text(json_get(settings, "suffixes"), item->name); *digits; digits += 2) {
            putc((int)strtol((char[]){digits[0], digits[1], 0}, NULL, 16), merged);
        }
    }
    close_file(source);
    close_file(merged);
    return path;
}

bool engine_load(Engine *engine, const Tensors *extra) {
    unload(engine);
    if (extra && extra->count) {
        const char *merged = merged_model(engine->settings, extra);
        bool is_open = open_session(engine, merged, false);
        remove(merged);
        return is_open;
    }
    const char *model = json_text(engine->settings, "model");
    bool saves_graph = same(json_text(engine->settings, "mode"), "operators");
    for (size_t index = 0; index < COUNT_OF(COMPILING); index++) {
        saves_graph &= strncasecmp(engine->provider, COMPILING[index], strlen(COMPILING[index])) != 0;
    }
    return (saves_graph && open_session(engine, model, true)) || open_session(engine, model, false);
}

/* A build may take float32 where its source took float16, and the reverse. */
bool engine_feed(Engine *engine, const Tensors *arrays) {
    Ports *inputs = &engine->inputs;
    release_values(inputs);
    tensors_clear(&engine->fed);
    for (size_t index = 0; index < inputs->count; index++) {
        Tensor *given = tensors_get(arrays, inputs->names[index]);
        if (!given) return refuse("The model takes '%s', which the sample lacks.", inputs->names[index]);
        bool takes_floats = same(inputs->types[index], "float32") || same(inputs->types[index], "float16");
        Tensor *taken = tensor_as(given, takes_floats ? dtype_named(inputs->types[index]) : given->type);
        tensors_add(&engine->fed, inputs->names[index], taken);
        size_t type = 0;
        while (type < COUNT_OF(TYPES) && !same(TYPES[type], taken->type.name)) type++;
        if (type == COUNT_OF(TYPES)) return refuse("The C runner cannot feed %s.", taken->type.name);
        MUST(ort->CreateTensorWithDataAsOrtValue(engine->on_the_cpu, taken->data, tensor_bytes(taken), taken->shape,
                                                 (size_t)taken->rank, (ONNXTensorElementDataType)type,
                                                 &inputs->values[index]));
    }
    return true;
}

static bool run(Engine *engine, Ports *outputs) {
    const Ports *inputs = &engine->inputs;
    return succeeded(ort->Run(engine->session, NULL, inputs->names, (const OrtValue *const *)inputs->values,
                              inputs->count, outputs->names, outputs->count, outputs->values));
}

bool engine_infer(Engine *engine) {
    bool has_run = run(engine, &engine->outputs);
    release_values(&engine->outputs);
    return has_run;
}

const char *engine_unreadable(Engine *engine, const char *name) {
    for (size_t index = 0; index < engine->outputs.count; index++) {
        if (same(engine->outputs.names[index], name) && !engine->outputs.types[index])
            return "its type cannot be dumped";
    }
    return NULL;
}

static void release_value(void *value) { ort->ReleaseValue(value); }

/* Each text is padded to the longest. */
static Tensor *texts_of(const OrtValue *value, int rank, const int64_t *shape, size_t count) {
    size_t longest = 1, length;
    for (size_t index = 0; index < count; index++) {
        MUST(ort->GetStringTensorElementLength(value, index, &length));
        if (length > longest) longest = length;
    }
    Tensor *texts = tensor_new((Dtype){"string", 'S', longest}, rank, shape);
    for (size_t index = 0; index < count; index++) {
        MUST(ort->GetStringTensorElement(value, longest, index, (char *)texts->data + index * longest));
    }
    return texts;
}

static Tensor *tensor_of(Engine *engine, OrtValue *value) {
    OrtTensorTypeAndShapeInfo *info;
    ONNXTensorElementDataType type;
    size_t rank, count;
    int64_t shape[MOST_AXES];
    MUST(ort->GetTensorTypeAndShape(value, &info));
    MUST(ort->GetTensorElementType(info, &type));
    MUST(ort->GetTensorShapeElementCount(info, &count));
    MUST(ort->GetDimensionsCount(info, &rank));
    MUST(ort->GetDimensions(info, shape, MOST_AXES));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    if (!type_name(type)) fail("The C runner cannot read a tensor of ONNX's type %d.", (int)type);
    Tensor *tensor = NULL;
    void *data = NULL;
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) tensor = texts_of(value, (int)rank, shape, count);
    else if (count) MUST(ort->GetTensorMutableData(value, &data));
    bool is_lent = !count; /* An input that is also an output comes back in the memory that it was fed in. */
    EACH_NAMED(item, &engine->fed) is_lent |= item->tensor->data == data;
    if (!tensor && !is_lent)
        return tensor_around(dtype_named(type_name(type)), (int)rank, shape, data, release_value, value);
    if (!tensor) tensor = tensor_new(dtype_named(type_name(type)), (int)rank, shape);
    if (data) memcpy(tensor->data, data, tensor_bytes(tensor));
    ort->ReleaseValue(value);
    return tensor;
}

/* It takes the value over. */
static Tensor *value_of(Engine *engine, OrtValue *value) {
    ONNXType form;
    size_t count;
    MUST(ort->GetValueType(value, &form));
    if (form == ONNX_TYPE_TENSOR) return tensor_of(engine, value);
    MUST(ort->GetValueCount(value, &count));
    Tensor *whole = tensor_of_parts(form == ONNX_TYPE_MAP, count);
    for (size_t index = 0; index < count; index++) {
        OrtValue *part;
        MUST(ort->GetValue(value, (int)index, engine->allocator, &part));
        whole->parts[index] = value_of(engine, part);
    }
    ort->ReleaseValue(value);
    return whole;
}

bool engine_fetch(Engine *engine, Tensors *wanted) {
    size_t bytes = wanted->count * sizeof(void *);
    Ports outputs = {.count = wanted->count, .names = allocate(bytes), .values = allocate(bytes)};
    for (size_t index = 0; index < wanted->count; index++) outputs.names[index] = wanted->items[index].name;
    bool has_run = run(engine, &outputs);
    for (size_t index = 0; has_run && index < wanted->count; index++) {
        wanted->items[index].tensor = value_of(engine, outputs.values[index]);
    }
    free(outputs.names);
    free(outputs.values);
    return has_run;
}

void engine_save_profile(Engine *engine) {
    char *path;
    MUST(ort->SessionEndProfiling(engine->session, engine->allocator, &path));
    if (rename(path, "profile.json")) fail("The runtime wrote no profile.");
    MUST(ort->AllocatorFree(engine->allocator, path));
}

void engine_add_facts(Engine *engine, Json *facts) {
    json_add(facts, "runtime", json_of_text("onnxruntime"));
    json_add(facts, "version", json_of_text(OrtGetApiBase()->GetVersionString()));
    json_add(facts, "provider", json_of_text(engine->provider));
}
