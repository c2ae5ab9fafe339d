/* The Python binding. It checks the buffers' sizes and releases the GIL while the kernel runs. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <string.h>

#include "kernel.h"

static unsigned best;

static PyObject *add_block(PyObject *self, PyObject *args) {
    (void)self;
    Py_buffer state, actual, golden;
    unsigned actual_type, golden_type;
    Py_ssize_t first_index;
    unsigned asked;
    Job job;
    if (!PyArg_ParseTuple(args, "w*y*(Iff)y*(Iff)dnI", &state, &actual, &actual_type, &job.actual.scale,
                          &job.actual.zero_point, &golden, &golden_type, &job.golden.scale, &job.golden.zero_point,
                          &job.smallest_normal, &first_index, &asked))
        return NULL;

    int valid = state.len == sizeof(Totals) && actual_type < TYPE_COUNT && golden_type < TYPE_COUNT;
    size_t count = valid ? (size_t)actual.len / ITEM_SIZE[actual_type] : 0;
    valid = valid && (size_t)actual.len == count * ITEM_SIZE[actual_type] &&
            (size_t)golden.len == count * ITEM_SIZE[golden_type];
    if (valid) {
        job.actual.data = actual.buf, job.actual.type = actual_type;
        job.golden.data = golden.buf, job.golden.type = golden_type;
        job.first_index = (size_t)first_index;
        job.instructions = asked < best ? asked : best;
        Totals totals;
        memcpy(&totals, state.buf, sizeof totals);
        Py_BEGIN_ALLOW_THREADS
        (job.instructions == PORTABLE ? add_portable : add_avx2)(&job, 0, count, &totals);
        Py_END_ALLOW_THREADS
        memcpy(state.buf, &totals, sizeof totals);
    }
    PyBuffer_Release(&state);
    PyBuffer_Release(&actual);
    PyBuffer_Release(&golden);
    if (!valid) {
        PyErr_SetString(PyExc_ValueError, "the buffers do not fit their element types or each other");
        return NULL;
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"add_block", add_block, METH_VARARGS, "Add a block of both tensors to the running totals."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    best = has_avx512() ? WITH_AVX512 : has_avx2() ? WITH_AVX2 : PORTABLE;
    if (module && PyModule_AddIntConstant(module, "BEST_INSTRUCTIONS", best) < 0)
        Py_CLEAR(module);
    return module;
}
