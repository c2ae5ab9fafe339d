/* Reads the samples, and writes tensors, as .npy files. */
#pragma once

#include "json.h"
#include "tensor.h"

/* Every file that the runner writes has a header of this size, so that it can be written last. */
enum { NPY_HEADER_BYTES = 1024 };

/* Returns the file at its data, and fills in the type and the shape. */
FILE *npy_open(const char *path, Tensor *described);
Tensor *npy_read(FILE *file, Dtype type, int rank, const int64_t *shape);
Tensor *npy_load(const char *path);
void npy_write_header(FILE *file, Dtype type, int rank, const int64_t *shape);

/* Returns a name that no other result has. */
const char *new_file_name(void);
/* Returns the name of the new file. */
const char *npy_save(const Tensor *tensor);

/* Returns an object with the file of each of a sample's inputs. */
const Json *sample_files(const Json *request, int sample);
void load_sample(const Json *request, int sample, Tensors *arrays);
/* Adds a saved tensor to the result's `tensors`. */
void list_tensor(Json *tensors, const char *name, int sample, const char *file, const char *type);
