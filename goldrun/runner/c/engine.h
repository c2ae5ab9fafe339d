/* Each runtime brings these functions, in its own folder. One that returns false has set `problem`. */
#pragma once

#include "json.h"
#include "tensor.h"

typedef struct Engine Engine;

/* The settings are those that the runtime's Python engine takes. */
Engine *engine_open(const Json *settings);
/* `extra` names tensors to have as further outputs. It may be NULL. A later call replaces the model. */
bool engine_load(Engine *engine, const Tensors *extra);
/* Takes the inputs for the inferences that follow. */
bool engine_feed(Engine *engine, const Tensors *arrays);
bool engine_infer(Engine *engine);
/* Says why this tensor cannot be fetched, or returns NULL. */
const char *engine_unreadable(Engine *engine, const char *name);
/* Runs once, and gives each name its tensor. They must be dropped before the next `engine_load` or `engine_close`. */
bool engine_fetch(Engine *engine, Tensors *wanted);
/* Writes profile.json, after the inferences of the mode `operators`. */
void engine_save_profile(Engine *engine);
void engine_add_facts(Engine *engine, Json *facts);
void engine_close(Engine *engine);
