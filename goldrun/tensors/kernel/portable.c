/* The kernel in plain C: every element type, non-finite values and any CPU. */
#include <math.h>
#include <string.h>

#include "kernel.h"

const size_t ITEM_SIZE[TYPE_COUNT] = {4, 2, 2, 1, 1, 2, 4, 8, 8};

static float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float widen_half(uint16_t half) {
    uint32_t magnitude = (uint32_t)(half & 0x7fff) << 13;
    /* The product moves the exponent's bias from 15 to 127 and normalises subnormals. */
    float value = (half & 0x7c00) == 0x7c00 ? float_from_bits(magnitude | 0x7f800000)
                                            : float_from_bits(magnitude) * 0x1p112f;
    return half & 0x8000 ? -value : value;
}

/* The power of two at or below a magnitude. */
static double binade(double magnitude) {
    uint64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    bits &= 0x7ff0000000000000;
    memcpy(&magnitude, &bits, sizeof bits);
    return magnitude;
}

/* memcpy, because a tensor inside a dump file need not be aligned. */
#define WIDEN(type, expression)                                    \
    for (size_t i = 0; i < count; i++) {                           \
        type x;                                                    \
        memcpy(&x, side->data + (start + i) * sizeof x, sizeof x); \
        out[i] = (double)(expression);                             \
    }                                                              \
    break

static void widen(const Side *side, size_t start, size_t count, double *out) {
    const float scale = side->scale, zero_point = side->zero_point;
    switch (side->type) {
    case FLOAT32: WIDEN(float, x);
    case FLOAT16: WIDEN(uint16_t, widen_half(x));
    case BFLOAT16: WIDEN(uint16_t, float_from_bits((uint32_t)x << 16));
    case INT8: WIDEN(int8_t, (x - zero_point) * scale);
    case UINT8: WIDEN(uint8_t, (x - zero_point) * scale);
    case INT16: WIDEN(int16_t, (x - zero_point) * scale);
    case INT32: WIDEN(int32_t, x);
    case FLOAT64: WIDEN(double, x);
    default: WIDEN(int64_t, x);
    }
}

/* Subtracts before rounding: past 2^53, different integers widen to the same double. */
static double integer_distance(const Job *job, size_t index) {
    int64_t a, g;
    memcpy(&a, job->actual.data + index * sizeof a, sizeof a);
    memcpy(&g, job->golden.data + index * sizeof g, sizeof g);
    return (double)(a > g ? (uint64_t)a - (uint64_t)g : (uint64_t)g - (uint64_t)a);
}

static void count_non_finite(double a, double g, size_t index, Totals *t) {
    t->actual_nans += isnan(a) != 0;
    t->golden_nans += isnan(g) != 0;
    t->actual_infs += isinf(a) != 0;
    t->golden_infs += isinf(g) != 0;
    if (a == g)
        return;
    t->non_finite_mismatches++;
    if (t->max_abs < INFINITY) {
        t->max_abs = INFINITY;
        t->worst_index = (double)index;
    }
}

void add_portable(const Job *job, size_t start, size_t stop, Totals *totals) {
    const int integers = job->actual.type == INT64 && job->golden.type == INT64;
    double actual[CHUNK], golden[CHUNK];
    Totals t = *totals;
    for (; start < stop; start += CHUNK) {
        size_t count = stop - start < CHUNK ? stop - start : CHUNK;
        widen(&job->actual, start, count, actual);
        widen(&job->golden, start, count, golden);
        for (size_t i = 0; i < count; i++) {
            double a = actual[i], g = golden[i], size = fabs(g);
            if (!isfinite(a) || !isfinite(g)) {
                count_non_finite(a, g, job->first_index + start + i, &t);
                continue;
            }
            double error = integers ? integer_distance(job, start + i) : fabs(a - g);
            t.sum_aa += a * a;
            t.sum_gg += g * g;
            t.sum_ag += a * g;
            t.sum_dd += error * error;
            t.sum_abs += error;
            t.max_binades = larger(t.max_binades, error / larger(binade(size), job->smallest_normal));
            if (size > ZERO_GOLDEN) {
                t.sum_rel += error / size;
                t.max_rel = larger(t.max_rel, error / size);
            } else {
                t.zero_goldens++;
                t.max_abs_at_zero = larger(t.max_abs_at_zero, error);
            }
            if (error > t.max_abs) {
                t.max_abs = error;
                t.worst_index = (double)(job->first_index + start + i);
            }
        }
    }
    *totals = t;
}
