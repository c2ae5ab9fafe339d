#include "npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char MAGIC[] = "\x93NUMPY";

FILE *npy_open(const char *path, Tensor *described) {
    FILE *file = open_file(path, "rb");
    unsigned char start[12] = {0};
    bool is_read = fread(start, 1, 8, file) == 8 && fread(start + 8, start[6] == 1 ? 2 : 4, 1, file);
    if (!is_read || memcmp(start, MAGIC, 6)) fail("%s is no .npy file.", path);
    uint32_t length;
    memcpy(&length, start + 8, sizeof length);
    char *header = allocate((size_t)length + 1), order, letter;
    size_t size;
    char *place = fread(header, length, 1, file) ? strstr(header, "'shape': (") : NULL;
    if (!place || sscanf(header, "{'descr': '%c%c%zu'", &order, &letter, &size) != 3) fail("%s is damaged.", path);
    if (order == '>' || strstr(header, "True") || !dtype_of(letter, size, &described->type)) {
        fail("The C runner cannot read %s, which holds %s", path, header);
    }
    described->rank = 0;
    for (place = strchr(place, '(') + 1; *place >= '0' && *place <= '9'; place += strspn(place, ", ")) {
        if (described->rank == MOST_AXES) fail("%s has more than %d axes.", path, MOST_AXES);
        described->shape[described->rank++] = strtoll(place, &place, 10);
    }
    free(header);
    return file;
}

Tensor *npy_read(FILE *file, Dtype type, int rank, const int64_t *shape) {
    Tensor *tensor = tensor_new(type, rank, shape);
    if (fread(tensor->data, 1, tensor_bytes(tensor), file) != tensor_bytes(tensor)) fail("An input ends too early.");
    return tensor;
}

Tensor *npy_load(const char *path) {
    Tensor described;
    FILE *file = npy_open(path, &described);
    Tensor *tensor = npy_read(file, described.type, described.rank, described.shape);
    close_file(file);
    return tensor;
}

void npy_write_header(FILE *file, Dtype type, int rank, const int64_t *shape) {
    uint16_t length = NPY_HEADER_BYTES - 10;
    write_bytes(file, MAGIC, 6);
    write_bytes(file, "\1\0", 2);
    write_bytes(file, &length, sizeof length);
    int written = fprintf(file, "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (", type.letter, type.size);
    for (int axis = 0; axis < rank; axis++) written += fprintf(file, "%" PRId64 ", ", shape[axis]);
    fprintf(file, "%-*s\n", length - written - 1, ")}");
}

const char *new_file_name(void) {
    static size_t count;
    return text_of("%zu.npy", count++);
}

const char *npy_save(const Tensor *tensor) {
    const char *name = new_file_name();
    FILE *file = open_file(name, "wb");
    npy_write_header(file, tensor->type, tensor->rank, tensor->shape);
    if (tensor_bytes(tensor)) write_bytes(file, tensor->data, tensor_bytes(tensor));
    close_file(file);
    return name;
}

const Json *sample_files(const Json *request, int sample) {
    static const Json *manifest;
    const char *folder = json_text(request, "inputs");
    if (!manifest) manifest = json_read(text_of("%s/manifest.json", folder));
    Json *files = json_new(JSON_OBJECT);
    EACH(each, json_get(manifest, "tensors")) {
        if (json_number(each, "sample") != sample) continue;
        json_add(files, json_text(each, "name"), json_of_text(text_of("%s/%s", folder, json_text(each, "file"))));
    }
    return files;
}

void load_sample(const Json *request, int sample, Tensors *arrays) {
    EACH(file, sample_files(request, sample)) tensors_add(arrays, file->key, npy_load(file->text));
}

void list_tensor(Json *tensors, const char *name, int sample, const char *file, const char *type) {
    Json *entry = json_add(tensors, NULL, json_new(JSON_LIST));
    json_add(entry, NULL, json_of_text(name));
    json_add(entry, NULL, json_of_number(sample));
    json_add(entry, NULL, json_of_text(file));
    json_add(entry, NULL, json_of_text(type));
}
