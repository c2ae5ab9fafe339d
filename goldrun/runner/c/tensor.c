#include "tensor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* bfloat16 travels as its bits, so it comes after the type that has those. */
static const Dtype DTYPES[] = {
    {"float32", 'f', 4}, {"float16", 'f', 2}, {"float64", 'f', 8},  {"bool", 'b', 1},      {"int8", 'i', 1},
    {"int16", 'i', 2},   {"int32", 'i', 4},   {"int64", 'i', 8},    {"uint8", 'u', 1},     {"uint16", 'u', 2},
    {"uint32", 'u', 4},  {"uint64", 'u', 8},  {"bfloat16", 'u', 2}, {"complex64", 'c', 8}, {"complex128", 'c', 16},
};

Dtype dtype_named(const char *name) {
    for (size_t index = 0; index < COUNT_OF(DTYPES); index++) {
        if (same(DTYPES[index].name, name)) return DTYPES[index];
    }
    fail("The C runner cannot handle tensors of the type %s.", name);
}

bool dtype_of(char letter, size_t size, Dtype *type) {
    for (size_t index = 0; index < COUNT_OF(DTYPES); index++) {
        if (DTYPES[index].letter == letter && DTYPES[index].size == size) return *type = DTYPES[index], true;
    }
    return false;
}

Tensor *tensor_around(Dtype type, int rank, const int64_t *shape, void *data, void (*release)(void *), void *owner) {
    if (rank > MOST_AXES) fail("A tensor has %d axes, and the C runner takes %d.", rank, MOST_AXES);
    Tensor *tensor = allocate(sizeof *tensor);
    *tensor = (Tensor){.type = type, .rank = rank, .data = data, .users = 1, .release = release, .owner = owner};
    for (int axis = 0; axis < rank; axis++) tensor->shape[axis] = shape[axis];
    return tensor;
}

Tensor *tensor_new(Dtype type, int rank, const int64_t *shape) {
    Tensor *tensor = tensor_around(type, rank, shape, NULL, free, NULL);
    tensor->owner = tensor->data = allocate(tensor_bytes(tensor));
    return tensor;
}

Tensor *tensor_of_parts(bool is_map, size_t count) {
    Tensor *tensor = tensor_new((Dtype){"parts", 'O', sizeof(Tensor *)}, 1, &(int64_t){(int64_t)count});
    tensor->form = is_map ? MAP : SEQUENCE;
    tensor->parts = tensor->data;
    return tensor;
}

Tensor *tensor_use(Tensor *tensor) { return tensor->users++, tensor; }

void tensor_drop(Tensor *tensor) {
    if (!tensor || --tensor->users) return;
    for (int64_t part = 0; tensor->parts && part < tensor->shape[0]; part++) tensor_drop(tensor->parts[part]);
    tensor->release(tensor->owner);
    free(tensor);
}

size_t tensor_count(const Tensor *tensor) {
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->shape[axis];
    return count;
}

size_t tensor_bytes(const Tensor *tensor) { return tensor_count(tensor) * tensor->type.size; }

bool tensor_has_shape(const Tensor *tensor, int rank, const int64_t *shape) {
    return tensor->rank == rank && !memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape);
}

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

/* Rounds to the nearest, and a tie to the even one. A fraction that rounds up to 2 carries into the exponent. */
static uint16_t to_half(double value) {
    int sign = signbit(value) ? 0x8000 : 0, exponent = -14;
    if (isnan(value)) return (uint16_t)(sign | 0x7E00);
    if (fabs(value) >= 65520) return (uint16_t)(sign | 0x7C00);
    if (fabs(value) >= ldexp(1, -14)) exponent = ilogb(value);
    return (uint16_t)(sign | (((exponent + 14) << 10) + (int)nearbyint(ldexp(fabs(value), 10 - exponent))));
}

#define ELEMENT(c_type) ((c_type *)tensor->data)[index]

double tensor_at(const Tensor *tensor, size_t index) {
    size_t size = tensor->type.size;
    if (tensor->type.letter == 'f') {
        return size == 4 ? ELEMENT(float) : size == 8 ? ELEMENT(double) : from_half(ELEMENT(uint16_t));
    }
    if (tensor->type.letter == 'i') {
        return size == 8   ? (double)ELEMENT(int64_t)
               : size == 4 ? ELEMENT(int32_t)
               : size == 2 ? ELEMENT(int16_t)
                           : ELEMENT(int8_t);
    }
    return size == 8   ? (double)ELEMENT(uint64_t)
           : size == 4 ? ELEMENT(uint32_t)
           : size == 2 ? ELEMENT(uint16_t)
                       : ELEMENT(uint8_t);
}

void tensor_put(Tensor *tensor, size_t index, double value) {
    size_t size = tensor->type.size;
    if (tensor->type.letter != 'f') {
        int64_t whole = tensor->type.letter == 'b' ? value != 0 : (int64_t)value;
        memcpy((char *)tensor->data + index * size, &whole, size);
    } else if (size == 4) ELEMENT(float) = (float)value;
    else if (size == 8) ELEMENT(double) = value;
    else ELEMENT(uint16_t) = to_half(value);
}

Tensor *tensor_as(Tensor *tensor, Dtype type) {
    if (same(tensor->type.name, type.name)) return tensor_use(tensor);
    Tensor *result = tensor_new(type, tensor->rank, tensor->shape);
    for (size_t index = 0, count = tensor_count(tensor); index < count; index++) {
        tensor_put(result, index, tensor_at(tensor, index));
    }
    return result;
}

Tensor *tensor_transposed(const Tensor *tensor, int rank, const int64_t *shape, const int *order) {
    int64_t sizes[MOST_AXES] = {0};
    size_t strides[MOST_AXES], count = 1, size = tensor->type.size;
    for (int axis = rank; axis--; count *= (size_t)shape[axis]) strides[axis] = count, sizes[axis] = shape[order[axis]];
    if (count != tensor_count(tensor))
        fail("A tensor has %zu values where %zu were expected.", tensor_count(tensor), count);
    Tensor *result = tensor_new(tensor->type, rank, sizes);
    for (size_t index = 0; index < count; index++) {
        size_t rest = index, source = 0;
        for (int axis = rank; axis--; rest /= (size_t)sizes[axis]) {
            source += rest % (size_t)sizes[axis] * strides[order[axis]];
        }
        memcpy((char *)result->data + index * size, (const char *)tensor->data + source * size, size);
    }
    return result;
}

void tensors_add(Tensors *set, const char *name, Tensor *tensor) {
    bool is_full = !(set->count & (set->count - 1)); /* It has room up to the next power of two. */
    if (is_full && !(set->items = realloc(set->items, (set->count ? 2 * set->count : 1) * sizeof(Named)))) {
        fail("The device has no memory for a list of tensors.");
    }
    set->items[set->count++] = (Named){name, tensor};
}

void tensors_replace(Tensors *set, const char *name, Tensor *tensor) {
    EACH_NAMED(item, set) {
        if (!same(item->name, name)) continue;
        tensor_drop(item->tensor);
        item->tensor = tensor;
        return;
    }
    tensors_add(set, name, tensor);
}

Tensor *tensors_get(const Tensors *set, const char *name) {
    EACH_NAMED(item, set)
        if (same(item->name, name)) return item->tensor;
    return NULL;
}

void tensors_clear(Tensors *set) {
    EACH_NAMED(item, set) tensor_drop(item->tensor);
    free(set->items);
    *set = (Tensors){0};
}
