/* What the kernel's files share. totals.py and blocked.py hold the same definitions in Python. */
#ifndef GOLDRUN_KERNEL_H
#define GOLDRUN_KERNEL_H

#include <stddef.h>
#include <stdint.h>

/* A golden this small or smaller has no relative error. */
#define ZERO_GOLDEN 2.220446049250313e-16

/* Elements handled at once: both sides, widened, stay in the first-level cache. */
#define CHUNK 2048

/* Bytes to read ahead. The loop is too long for the CPU to hide memory latency by itself. */
#define AHEAD 2560

/* Elements in one turn of the loop: a cache line of float32. */
#define STEP 16

/* In the order of _C_KERNELS in __init__.py. */
typedef enum { PORTABLE, WITH_AVX2, WITH_AVX512 } Instructions;

/* In the order of ELEMENT_TYPES in __init__.py. */
typedef enum { FLOAT32, FLOAT16, BFLOAT16, INT8, UINT8, INT16, INT32, FLOAT64, INT64, TYPE_COUNT } ElementType;

/* One tensor. An integer q narrower than 32 bits stands for the float32 (q - zero_point) * scale. */
typedef struct {
    const char *data;
    ElementType type;
    float scale, zero_point;
} Side;

/* In the order of Totals in totals.py. Counts and indices are exact up to 2^53. */
typedef struct {
    double sum_aa, sum_gg, sum_ag, sum_dd, sum_abs, sum_rel;
    double zero_goldens, actual_nans, golden_nans, actual_infs, golden_infs, non_finite_mismatches;
    double max_rel, max_binades, max_abs_at_zero;
    double max_abs, worst_index;
} Totals;

typedef struct {
    Side actual, golden;
    double smallest_normal; /* of the format whose ULPs are counted */
    size_t first_index;     /* the position of element 0 in the whole tensor */
    Instructions instructions;
} Job;

/* Both sides of a chunk as float32. Its length is a multiple of STEP. */
typedef struct {
    const char *actual, *golden;
    size_t start, count;
} Chunk;

static inline double larger(double x, double y) { return x > y ? x : y; }

extern const size_t ITEM_SIZE[TYPE_COUNT];

/* Each adds elements [start, stop) to the totals. */
void add_portable(const Job *job, size_t start, size_t stop, Totals *totals);
void add_avx2(const Job *job, size_t start, size_t stop, Totals *totals);
int has_avx2(void);

/* Fills in all but the ULPs and the worst index. */
void measure_avx512(const Job *job, Chunk chunk, Totals *totals);
int has_avx512(void);

#endif
