/* Each carries out one kind of request as the Python module of its file's name does, and returns the result. */
#pragma once

#include "engine.h"

Json *run_once(const Json *request);
Json *time_in_turns(const Json *request);
Json *run_steps(const Json *request);
Json *calibrate(const Json *request);

/* These end the program if they fail. */
Engine *loaded_engine(const Json *settings);
void feed_sample(Engine *engine, const Json *request, int sample);
double inference_ms(Engine *engine);
/* Adds the peak memory so far, and the runtime's facts. */
void add_footprint(Json *result, Engine *engine);
