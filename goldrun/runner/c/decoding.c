#include "decoding.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* These are new tokens, which one call reads. */
typedef struct {
    const int64_t *ids;
    int64_t count;
} Tokens;

static const Json *part_of(const Decoder *decoder, const char *name) {
    return json_get(json_get(decoder->script, "parts"), name);
}

static const Json *port_with(const Json *part, const char *key, const char *text) {
    EACH(port, json_get(part, "inputs"))
        if (same(json_text(port, key), text)) return port;
    return NULL;
}

static bool has_layout(const Decoder *decoder, const char *layout) {
    return same(json_text(decoder->settings, "layout"), layout);
}

Decoder decoder_open(const Json *script, Tensors sample, Call call, void *caller) {
    Decoder decoder = {script, json_get(script, "decoding"),   call, caller,
                       sample, tensors_get(&sample, "prompt"), NULL, 0};
    bool is_encoded = port_with(part_of(&decoder, "encoder"), "role", "prompt");
    size_t own = decoder.prompt && !is_encoded ? tensor_count(decoder.prompt) : 0, place = 0;
    int64_t count = (int64_t)(json_count(decoder.settings, "start") + own);
    decoder.first_tokens = tensor_new(dtype_named("int64"), 1, &count);
    EACH(token, json_get(decoder.settings, "start")) tensor_put(decoder.first_tokens, place++, token->number);
    for (size_t index = 0; index < own; index++)
        tensor_put(decoder.first_tokens, place++, tensor_at(decoder.prompt, index));
    return decoder;
}

void decoder_close(Decoder *decoder) {
    tensors_clear(&decoder->values);
    tensor_drop(decoder->first_tokens);
}

/* Makes zeros of the port's type, with a batch of one in as many leading axes as it has. */
static Tensor *blank(const Json *port, int64_t rows, int64_t columns) {
    int rank = (int)json_count(port, "shape");
    int64_t shape[MOST_AXES];
    for (int axis = 0; axis < rank; axis++) shape[axis] = axis == rank - 1 ? columns : axis == rank - 2 ? rows : 1;
    return tensor_new(dtype_named(json_text(port, "dtype")), rank, shape);
}

/* The places of the cache and of the new tokens are numbered as the tokens in them. Others are below 0. */
static Tensor *mask(const Decoder *decoder, const Json *port, int64_t count) {
    int64_t capacity = (int64_t)json_number(decoder->settings, "capacity"), total = decoder->read + count;
    int64_t first = has_layout(decoder, "window") ? decoder->read - capacity : 0;
    int64_t width = has_layout(decoder, "in_place") ? capacity : total - first;
    bool is_causal = json_count(port, "shape") > 2;
    Tensor *result = blank(port, is_causal ? count : 1, width);
    bool is_added = is_causal && result->type.letter == 'f';
    double lowest = result->type.size == 2 ? -65504 : result->type.size == 4 ? -FLT_MAX : -DBL_MAX;
    for (int64_t index = 0; index < (int64_t)tensor_count(result); index++) {
        int64_t place = first + index % width, last = is_causal ? decoder->read + index / width : total - 1;
        bool is_seen = place >= 0 && place <= last;
        tensor_put(result, (size_t)index, is_added ? (is_seen ? 0 : lowest) : is_seen);
    }
    return result;
}

static Tensor *state(const Decoder *decoder, const Json *port) {
    Tensor *known = tensors_get(&decoder->values, json_text(port, "name"));
    if (known) return tensor_use(known);
    int64_t shape[MOST_AXES];
    int rank = 0;
    EACH(size, json_get(port, "shape")) shape[rank++] = (int64_t)size->number;
    return tensor_new(dtype_named(json_text(port, "dtype")), rank, shape);
}

static Tensor *input(const Decoder *decoder, const Json *port, Tokens tokens) {
    const char *role = json_text(port, "role");
    if (same(role, "state") || same(role, "given")) return state(decoder, port);
    if (same(role, "mask")) return mask(decoder, port, tokens.count);
    int64_t count = same(role, "has_past") || same(role, "last_only") ? 1 : tokens.count;
    if (same(role, "prompt") || same(role, "prompt_mask")) count = decoder->prompt ? decoder->prompt->shape[0] : 0;
    Tensor *row = blank(port, 1, count);
    for (size_t index = 0; index < tensor_count(row) && count; index++) {
        double value = same(role, "ids")         ? (double)tokens.ids[index]
                       : same(role, "positions") ? (double)decoder->read + (double)index
                       : same(role, "prompt")    ? tensor_at(decoder->prompt, index)
                       : same(role, "has_past")  ? decoder->read > 0
                                                 : !same(role, "zeros");
        tensor_put(row, index, value);
    }
    return row;
}

/* Returns the window once the last `count` entries of `newer` have pushed its oldest ones out. */
static Tensor *shifted(Tensor *window, const Tensor *newer, int axis, size_t count) {
    Tensor *old = tensor_as(window, newer->type), *result = tensor_new(newer->type, window->rank, window->shape);
    size_t capacity = (size_t)window->shape[axis], length = (size_t)newer->shape[axis], entry = newer->type.size;
    for (int inner = axis + 1; inner < window->rank; inner++) entry *= (size_t)window->shape[inner];
    size_t added = count < length ? count : length, rows = tensor_bytes(result) / (capacity * entry);
    if (tensor_bytes(newer) != rows * length * entry) fail("A cache comes back in another shape than it went in.");
    if (added > capacity) added = capacity;
    for (size_t row = 0; row < rows; row++) {
        char *target = (char *)result->data + row * capacity * entry;
        memcpy(target, (char *)old->data + (row * capacity + added) * entry, (capacity - added) * entry);
        memcpy(target + (capacity - added) * entry, (char *)newer->data + ((row + 1) * length - added) * entry,
               added * entry);
    }
    tensor_drop(old);
    return result;
}

static void keep_states(Decoder *decoder, const Tensors *results, Tokens tokens) {
    EACH(feed, json_get(decoder->script, "feeds")) {
        Tensor *values = tensors_get(results, feed->text);
        if (!values) continue;
        bool shifts = has_layout(decoder, "window") && !json_has_text(json_get(decoder->script, "fed_once"), feed->key);
        const Json *port = shifts ? port_with(part_of(decoder, ""), "name", feed->key) : NULL;
        if (json_get(port, "axis")) {
            Tensor *window = state(decoder, port);
            values = shifted(window, values, (int)json_number(port, "axis"), (size_t)tokens.count);
            tensor_drop(window);
        } else {
            tensor_use(values);
        }
        tensors_replace(&decoder->values, feed->key, values);
    }
}

static bool is_settled(const Decoder *decoder, const char *output) {
    EACH(name, json_get(decoder->script, "fed_once")) {
        const char *feeding = json_text(json_get(decoder->script, "feeds"), name->text);
        if (same(feeding, output) && tensors_get(&decoder->values, name->text)) return true;
    }
    return false;
}

/* Returns the last token's logits, if the part has any. */
static Tensor *run(Decoder *decoder, const char *name, Tokens tokens) {
    const Json *part = part_of(decoder, name);
    Tensors fed = {0}, results = {0};
    EACH(port, json_get(part, "inputs")) tensors_add(&fed, json_text(port, "name"), input(decoder, port, tokens));
    EACH(output, json_get(part, "outputs"))
        if (!is_settled(decoder, output->text)) tensors_add(&results, output->text, NULL);
    decoder->call(decoder->caller, name, &fed, &results);
    keep_states(decoder, &results, tokens);
    decoder->read += tokens.count;
    Tensor *all = tensors_get(&results, json_text(part, "logits")), *last = NULL;
    if (all) {
        if (!all->rank || !tensor_count(all)) fail("The model returned no logits.");
        last = tensor_new(all->type, 1, &all->shape[all->rank - 1]);
        memcpy(last->data, (char *)all->data + tensor_bytes(all) - tensor_bytes(last), tensor_bytes(last));
    }
    tensors_clear(&fed);
    tensors_clear(&results);
    return last;
}

/* A model that takes one token at a time is called for each. */
Tensor *decoder_prefill(Decoder *decoder) {
    Tokens tokens = {decoder->first_tokens->data, decoder->first_tokens->shape[0]};
    if (part_of(decoder, "encoder")) tensor_drop(run(decoder, "encoder", (Tokens){tokens.ids, 0}));
    if (part_of(decoder, "prefill")) return run(decoder, "prefill", tokens);
    const Json *shape = json_get(port_with(part_of(decoder, ""), "role", "ids"), "shape");
    for (; shape && shape->last && shape->last->number == 1 && tokens.count > 1; tokens.count--) {
        tensor_drop(run(decoder, "", (Tokens){tokens.ids++, 1}));
    }
    return run(decoder, "", tokens);
}

Tensor *decoder_advance(Decoder *decoder, int64_t token) { return run(decoder, "", (Tokens){&token, 1}); }

/* As in NumPy, the first NaN beats every number. */
int64_t best_token(const Tensor *logits, const Json *settings, long step) {
    const Json *banned = json_get(settings, "suppressed"),
               *at_first = step ? NULL : json_get(settings, "suppressed_at_first");
    size_t best = 0, count = tensor_count(logits);
    double highest = -INFINITY;
    for (size_t token = 0; token < count && !isnan(highest); token++) {
        double logit = tensor_at(logits, token);
        if (logit <= highest || json_has_number(banned, (double)token) || json_has_number(at_first, (double)token))
            continue;
        best = token, highest = logit;
    }
    return (int64_t)best;
}
