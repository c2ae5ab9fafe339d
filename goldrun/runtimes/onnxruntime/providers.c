#include "providers.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <strings.h>
#include <sys/stat.h>

static const char SUFFIX[] = "ExecutionProvider", CUDA[] = "CUDAExecutionProvider";
enum { MOST_OPTIONS = 128 };

typedef struct {
    const char *keys[MOST_OPTIONS], *values[MOST_OPTIONS];
    size_t count;
} Options;

bool succeeded(OrtStatus *status) {
    if (!status) return true;
    refuse("%s", ort->GetErrorMessage(status));
    ort->ReleaseStatus(status);
    return false;
}

/* Returns the library's own spelling, or NULL. `listed` gets all that it has. */
static const char *available(const char *wanted, const char **listed) {
    char **names;
    int count;
    const char *found = NULL;
    MUST(ort->GetAvailableProviders(&names, &count));
    for (int index = 0; index < count; index++) {
        *listed = index ? text_of("%s, %s", *listed, names[index]) : text_of("%s", names[index]);
        bool matches = !strcasecmp(names[index], wanted) || !strcasecmp(names[index], text_of("%s%s", wanted, SUFFIX));
        if (matches) found = text_of("%s", names[index]);
    }
    MUST(ort->ReleaseAvailableProviders(names, count));
    return found;
}

const char *find_provider(const Json *settings) {
    const char *wanted = json_text(settings, "provider"), *listed = "", *found = available(wanted, &listed);
    if (found) return found;
    fail("The provider '%s' is not in the SDK's onnxruntime %s, which has %s. Use an SDK that has it, or change "
         "app.provider.",
         wanted, OrtGetApiBase()->GetVersionString(), listed);
}

static void set(Options *options, const char *key, const char *value) {
    size_t index = 0;
    while (index < options->count && !same(options->keys[index], key)) index++;
    if (index == MOST_OPTIONS) fail("app.provider_options has more than %d keys.", MOST_OPTIONS);
    options->keys[index] = key, options->values[index] = value, options->count += index == options->count;
}

static bool is_on(const char *value) { return value && (same(value, "1") || !strcasecmp(value, "true")); }

static bool add_cuda(OrtSessionOptions *session, const Options *given) {
    OrtCUDAProviderOptionsV2 *cuda;
    if (!succeeded(ort->CreateCUDAProviderOptions(&cuda))) return false;
    bool is_added = succeeded(ort->UpdateCUDAProviderOptions(cuda, given->keys, given->values, given->count)) &&
                    succeeded(ort->SessionOptionsAppendExecutionProvider_CUDA_V2(session, cuda));
    ort->ReleaseCUDAProviderOptions(cuda);
    return is_added;
}

/* The runtime tells engines apart by the names in a graph and not by its weights, so each build gets a folder. */
static void share_engines(Options *given, const Json *settings, const char *model) {
    const Json *own = json_get(settings, "provider_options");
    const char *wanted = json_text(own, "trt_engine_cache_enable"), *place = json_text(own, "trt_engine_cache_path");
    bool is_shared =
        (!wanted || is_on(wanted)) && json_get(settings, "build") && same(model, json_text(settings, "model"));
    set(given, "trt_engine_cache_enable", is_shared ? "True" : "False");
    if (!is_shared) return;
    const char *key = text_of("%s %s", json_text(settings, "build"), json_text(settings, "optimization"));
    EACH(option, own) key = text_of("%s %s=%s", key, option->key, option->text);
    uint64_t hash = 0xCBF29CE484222325u; /* This is FNV-1a. */
    for (; *key; key++) hash = (hash ^ (unsigned char)*key) * 0x100000001B3u;
    const char *folder = place ? text_of("%s/%016" PRIx64, place, hash) : text_of("%s.%016" PRIx64, model, hash);
    if (place) mkdir(place, 0777);
    set(given, "trt_engine_cache_path", folder);
}

/* What TensorRT cannot take stays on the same GPU, as it would in an application. */
static bool add_tensorrt(OrtSessionOptions *session, Options *given, const Json *settings, const char *model) {
    OrtTensorRTProviderOptionsV2 *tensorrt;
    if (!succeeded(ort->CreateTensorRTProviderOptions(&tensorrt))) return false;
    share_engines(given, settings, model);
    bool is_added = succeeded(ort->UpdateTensorRTProviderOptions(tensorrt, given->keys, given->values, given->count)) &&
                    succeeded(ort->SessionOptionsAppendExecutionProvider_TensorRT_V2(session, tensorrt));
    ort->ReleaseTensorRTProviderOptions(tensorrt);
    const char *gpu = json_text(json_get(settings, "provider_options"), "device_id"), *listed = "";
    return is_added &&
           (!available(CUDA, &listed) || add_cuda(session, &(Options){{"device_id"}, {gpu ? gpu : "0"}, 1}));
}

/* Some providers have a function of their own, which takes a number. Each switch sets the next bit of that. */
static bool add_by_switches(OrtSessionOptions *session, const char *name, const Json *given,
                            const char *const *switches) {
    uint32_t flags = 0;
    EACH(option, given) {
        int bit = 0;
        while (switches[bit] && !same(switches[bit], option->key)) bit++;
        if (!switches[bit]) return refuse("The C runner knows no option '%s' of %s. Remove it.", option->key, name);
        flags |= (uint32_t)is_on(option->text) << bit;
    }
    OrtStatus *(*append)(OrtSessionOptions *, uint32_t);
    *(void **)&append = dlsym(RTLD_DEFAULT, text_of("OrtSessionOptionsAppendExecutionProvider_%s", name));
    return append ? succeeded(append(session, flags)) : refuse("The SDK's library has no function that adds %s.", name);
}

bool add_provider(OrtSessionOptions *session, const char *provider, const Json *settings, const char *model) {
    const Json *own = json_get(settings, "provider_options");
    const char *name = text_of("%.*s", (int)(strlen(provider) - strlen(SUFFIX)), provider);
    Options given = {0};
    EACH(option, own) set(&given, option->key, option->text);
    if (same(name, "CPU")) return true;
    if (same(name, "CUDA") || same(name, "Tensorrt")) {
        if (!json_get(own, "use_tf32")) setenv("NVIDIA_TF32_OVERRIDE", "0", 0);
        return same(name, "CUDA") ? add_cuda(session, &given) : add_tensorrt(session, &given, settings, model);
    }
    if (same(name, "Nnapi")) {
        return add_by_switches(session, name, own,
                               (const char *[]){"use_fp16", "use_nchw", "cpu_disabled", "cpu_only", NULL});
    }
    if (same(name, "ACL")) return add_by_switches(session, name, own, (const char *[]){"enable_fast_math", NULL});
    if (same(name, "Dnnl")) return add_by_switches(session, name, own, (const char *[]){"use_arena", NULL});
    /* Older releases take only these spellings. */
    name = same(name, "Xnnpack") ? "XNNPACK" : same(name, "Azure") ? "AZURE" : same(name, "WebGpu") ? "WebGPU" : name;
    return succeeded(ort->SessionOptionsAppendExecutionProvider(session, name, given.keys, given.values, given.count));
}
