/* Adds an execution provider to a session's options, through whichever function of ONNX Runtime's takes it. */
#pragma once

#include <onnxruntime_c_api.h>

#include "json.h"

extern const OrtApi *ort;

/* Releases the status. If it is an error, this returns false and sets `problem`. */
bool succeeded(OrtStatus *status);
#define MUST(call) (succeeded(call) ? (void)0 : fail("%s", problem))

/* Returns the full name of the provider that the settings ask for. It ends the program if the library lacks that. */
const char *find_provider(const Json *settings);
bool add_provider(OrtSessionOptions *options, const char *provider, const Json *settings, const char *model);
