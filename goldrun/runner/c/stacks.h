/* Writes a tensor's value in each step into one .npy file. Once its shape has changed, only the latest is kept. */
#pragma once

#include "npy.h"

typedef struct Stack {
    const char *name, *path;
    FILE *file;
    int64_t count;
    Tensor *latest;
    bool keeps_only_latest;
    struct Stack *next;
} Stack;

/* `stacks` is the head of a list, which gets a stack for each new name. */
void stacks_add(Stack **stacks, const char *name, Tensor *values, bool only_latest);
/* Finishes and lists the files. Without `tensors` to list them in, it deletes them. */
void stacks_close(Stack *stacks, Json *tensors, int sample);
