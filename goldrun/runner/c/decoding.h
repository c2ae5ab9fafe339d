/* Feeds a decoder with a key-value cache, as decoding.py does. schemas/looping.py describes the script. */
#pragma once

#include "json.h"
#include "tensor.h"

/* It runs the named part on these inputs, and gives each wanted name its tensor. */
typedef void (*Call)(void *caller, const char *part, const Tensors *arrays, Tensors *wanted);

/* It holds the state of one sample. */
typedef struct {
    const Json *script, *settings;
    Call call;
    void *caller;
    Tensors values;
    Tensor *prompt, *first_tokens;
    /* So many tokens have gone into the cache. */
    int64_t read;
} Decoder;

/* It takes the sample's tensors over. */
Decoder decoder_open(const Json *script, Tensors sample, Call call, void *caller);
/* Both return the logits of the next token. */
Tensor *decoder_prefill(Decoder *decoder);
Tensor *decoder_advance(Decoder *decoder, int64_t token);
int64_t best_token(const Tensor *logits, const Json *settings, long step);
void decoder_close(Decoder *decoder);
