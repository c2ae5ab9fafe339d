/* Tensors in C order on a little-endian machine, and sets of them by name. */
#pragma once

#include <stdint.h>

#include "support.h"

enum { MOST_AXES = 32 };

typedef struct {
    /* These are NumPy's name and letter. A text is a `string` of `size` bytes. */
    const char *name;
    char letter;
    size_t size;
} Dtype;

typedef struct Tensor {
    Dtype type;
    int rank;
    int64_t shape[MOST_AXES];
    void *data;
    /* A sequence has its `parts` in place of data. A map has two of them: its keys and its values. */
    enum { PLAIN, SEQUENCE, MAP } form;
    struct Tensor **parts;
    /* The last user calls `release` on the `owner` of the data. */
    int users;
    void (*release)(void *owner);
    void *owner;
} Tensor;

Dtype dtype_named(const char *name);
/* Returns false if goldrun has no such type. */
bool dtype_of(char letter, size_t size, Dtype *type);

/* A tensor that any function returns has one use, which its caller drops or hands on. */
Tensor *tensor_new(Dtype type, int rank, const int64_t *shape);
Tensor *tensor_around(Dtype type, int rank, const int64_t *shape, void *data, void (*release)(void *), void *owner);
Tensor *tensor_of_parts(bool is_map, size_t count);
Tensor *tensor_use(Tensor *tensor);
void tensor_drop(Tensor *tensor);

size_t tensor_count(const Tensor *tensor);
size_t tensor_bytes(const Tensor *tensor);
bool tensor_has_shape(const Tensor *tensor, int rank, const int64_t *shape);
double tensor_at(const Tensor *tensor, size_t index);
void tensor_put(Tensor *tensor, size_t index, double value);
Tensor *tensor_as(Tensor *tensor, Dtype type);
/* Reads the data as of this shape. The result's axis k is its axis `order[k]`. */
Tensor *tensor_transposed(const Tensor *tensor, int rank, const int64_t *shape, const int *order);

typedef struct {
    const char *name;
    Tensor *tensor;
} Named;

/* It holds a use of each tensor. The names must outlive it, and one may still have no tensor. */
typedef struct {
    Named *items;
    size_t count;
} Tensors;

#define EACH_NAMED(item, set) for (Named *item = (set)->items; item && item < (set)->items + (set)->count; item++)

void tensors_add(Tensors *set, const char *name, Tensor *tensor);
void tensors_replace(Tensors *set, const char *name, Tensor *tensor);
/* The tensor is only lent, and is NULL if there is none. */
Tensor *tensors_get(const Tensors *set, const char *name);
void tensors_clear(Tensors *set);
