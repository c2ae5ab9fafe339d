#include "stacks.h"

#include <string.h>

static void append(Stack *stack, const Tensor *values) {
    if (tensor_bytes(values)) write_bytes(stack->file, values->data, tensor_bytes(values));
    stack->count++;
}

void stacks_add(Stack **stacks, const char *name, Tensor *values, bool only_latest) {
    if (values->form != PLAIN || values->type.letter == 'S') {
        fail("The output '%s' is no tensor of numbers, so it cannot be followed step by step.", name);
    }
    while (*stacks && !same((*stacks)->name, name)) stacks = &(*stacks)->next;
    if (!*stacks) {
        const char *path = new_file_name();
        *(*stacks = lasting(sizeof(Stack))) = (Stack){.name = name, .path = path, .file = open_file(path, "wb")};
        fseek((*stacks)->file, NPY_HEADER_BYTES, SEEK_SET);
    }
    Stack *stack = *stacks;
    stack->keeps_only_latest |=
        only_latest || (stack->latest && !tensor_has_shape(stack->latest, values->rank, values->shape));
    if (!stack->keeps_only_latest) append(stack, values);
    tensor_use(values);
    tensor_drop(stack->latest);
    stack->latest = values;
}

void stacks_close(Stack *stacks, Json *tensors, int sample) {
    for (Stack *stack = stacks; stack; stack = stack->next) {
        const Tensor *latest = stack->latest;
        if (stack->keeps_only_latest) {
            close_file(stack->file);
            fseek(stack->file = open_file(stack->path, "wb"), NPY_HEADER_BYTES, SEEK_SET);
            stack->count = 0;
            append(stack, latest);
        }
        int64_t shape[MOST_AXES + 1] = {stack->count};
        memcpy(shape + 1, latest->shape, sizeof latest->shape);
        if (fseek(stack->file, 0, SEEK_SET)) fail("Cannot write %s. The disk may be full.", stack->path);
        npy_write_header(stack->file, latest->type, latest->rank + 1, shape);
        close_file(stack->file);
        if (tensors) list_tensor(tensors, stack->name, sample, stack->path, latest->type.name);
        else remove(stack->path);
        tensor_drop(stack->latest);
    }
}
