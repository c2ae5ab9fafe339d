/* LiteRT's CompiledModel API, from the SDK's headers. Its wheel and its .aar have only the library, so for those the
   part that the engine calls is declared here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __has_include(<litert/c/litert_compiled_model.h>)
#include <litert/c/litert_compiled_model.h>
#include <litert/c/litert_environment.h>
#include <litert/c/litert_model.h>
#include <litert/c/litert_opaque_options.h>
#include <litert/c/litert_options.h>
#include <litert/c/litert_profiler.h>
#include <litert/c/litert_tensor_buffer.h>
#else
typedef void *LiteRtEnvironment, *LiteRtModel, *LiteRtOptions, *LiteRtOpaqueOptions, *LiteRtCompiledModel;
typedef void *LiteRtSignature, *LiteRtTensor, *LiteRtTensorBuffer, *LiteRtTensorBufferRequirements, *LiteRtProfiler;

enum { kLiteRtHwAcceleratorCpu = 1, kLiteRtHwAcceleratorGpu = 2, kLiteRtHwAcceleratorNpu = 4 };
enum { kLiteRtTensorBufferLockModeRead, kLiteRtTensorBufferLockModeWrite };
enum { kLiteRtEnvOptionTagCompilerPluginLibraryDir, kLiteRtEnvOptionTagDispatchLibraryDir };
enum { kLiteRtAnyTypeString = 8 };
enum { OPERATOR_INVOKE_EVENT = 2, DELEGATE_OPERATOR_INVOKE_EVENT = 4, DELEGATE_PROFILED_OPERATOR_INVOKE_EVENT = 8 };

typedef struct {
    int tag;
    struct {
        int type;
        union {
            int64_t int_value;
            const char *str_value;
        };
    } value;
} LiteRtEnvOption;

typedef struct {
    unsigned rank : 7, has_strides : 1;
    int32_t dimensions[8];
    uint32_t strides[8];
} LiteRtLayout;

typedef struct {
    int element_type;
    LiteRtLayout layout;
} LiteRtRankedTensorType;

typedef struct {
    const char *tag;
    int event_type;
    uint64_t start_us, elapsed_time_us;
    size_t memory[6];
    uint64_t metadata[2];
    int source;
} ProfiledEventData;

/* Each function that returns a number returns 0 for success. */
int LiteRtCreateEnvironment(int, const LiteRtEnvOption *, LiteRtEnvironment *);
int LiteRtCreateModelFromFile(LiteRtEnvironment, const char *, LiteRtModel *);
int LiteRtCreateOptions(LiteRtOptions *);
int LiteRtSetOptionsHardwareAccelerators(LiteRtOptions, int);
int LiteRtCreateOpaqueOptions(const char *, void *, void (*)(void *), LiteRtOpaqueOptions *);
int LiteRtAddOpaqueOptions(LiteRtOptions, LiteRtOpaqueOptions);
int LiteRtCreateCompiledModel(LiteRtEnvironment, LiteRtModel, LiteRtOptions, LiteRtCompiledModel *);
int LiteRtGetCompiledModelEnvironment(LiteRtCompiledModel, LiteRtEnvironment *);
int LiteRtGetModelSignature(LiteRtModel, size_t, LiteRtSignature *);
int LiteRtGetNumSignatureInputs(LiteRtSignature, size_t *), LiteRtGetNumSignatureOutputs(LiteRtSignature, size_t *);
int LiteRtGetSignatureInputName(LiteRtSignature, size_t, const char **);
int LiteRtGetSignatureOutputName(LiteRtSignature, size_t, const char **);
int LiteRtGetSignatureInputTensorByIndex(LiteRtSignature, size_t, LiteRtTensor *);
int LiteRtGetSignatureOutputTensorByIndex(LiteRtSignature, size_t, LiteRtTensor *);
int LiteRtGetRankedTensorType(LiteRtTensor, LiteRtRankedTensorType *);
int LiteRtCompiledModelResizeInputTensor(LiteRtCompiledModel, size_t, size_t, const int *, size_t);
int LiteRtGetCompiledModelInputTensorLayout(LiteRtCompiledModel, size_t, size_t, LiteRtLayout *);
int LiteRtGetCompiledModelOutputTensorLayouts(LiteRtCompiledModel, size_t, size_t, LiteRtLayout *, bool);
int LiteRtGetCompiledModelInputBufferRequirements(LiteRtCompiledModel, size_t, size_t,
                                                  LiteRtTensorBufferRequirements *);
int LiteRtGetCompiledModelOutputBufferRequirements(LiteRtCompiledModel, size_t, size_t,
                                                   LiteRtTensorBufferRequirements *);
int LiteRtCreateManagedTensorBufferFromRequirements(LiteRtEnvironment, const LiteRtRankedTensorType *,
                                                    LiteRtTensorBufferRequirements, LiteRtTensorBuffer *);
int LiteRtGetTensorBufferPackedSize(LiteRtTensorBuffer, size_t *);
int LiteRtLockTensorBuffer(LiteRtTensorBuffer, void **, int), LiteRtUnlockTensorBuffer(LiteRtTensorBuffer);
int LiteRtRunCompiledModel(LiteRtCompiledModel, size_t, size_t, LiteRtTensorBuffer *, size_t, LiteRtTensorBuffer *);
int LiteRtCompiledModelGetProfiler(LiteRtCompiledModel, LiteRtProfiler *);
int LiteRtStartProfiler(LiteRtProfiler), LiteRtStopProfiler(LiteRtProfiler);
int LiteRtGetNumProfilerEvents(LiteRtProfiler, int *),
    LiteRtGetProfilerEvents(LiteRtProfiler, int, ProfiledEventData *);
void LiteRtDestroyTensorBuffer(LiteRtTensorBuffer), LiteRtDestroyCompiledModel(LiteRtCompiledModel);
void LiteRtDestroyOptions(LiteRtOptions), LiteRtDestroyModel(LiteRtModel), LiteRtDestroyEnvironment(LiteRtEnvironment);
#endif
