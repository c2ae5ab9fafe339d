/* The kernel for x86-64 with AVX2, FMA and F16C, for element types that fit a float32.
 * Only these functions are compiled for those instructions, so one build runs on any x86-64. */
#include "kernel.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <cpuid.h>
#include <immintrin.h>
#include <math.h>

#define AVX2 __attribute__((target("avx2,fma,f16c")))

int has_avx2(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __get_cpuid(1, &a, &b, &c, &d) &&
           (c & bit_F16C);
}

#define LOAD8 _mm_loadl_epi64((const __m128i *)(from + i))
#define LOAD16 _mm_loadu_si128((const __m128i *)(from + 2 * i))
#define DEQUANTISE(q) _mm256_mul_ps(_mm256_sub_ps(_mm256_cvtepi32_ps(q), zero_point), scale)
#define WIDEN(expression)                          \
    for (size_t i = 0; i < count; i += 8)          \
        _mm256_storeu_ps(buffer + i, expression);  \
    return (const char *)buffer

/* The chunk as float32: where it lies if it is that already, otherwise in the buffer. */
AVX2 static const char *as_floats(const Side *side, size_t start, size_t count, float *buffer) {
    const char *from = side->data + start * ITEM_SIZE[side->type];
    const __m256 scale = _mm256_set1_ps(side->scale), zero_point = _mm256_set1_ps(side->zero_point);
    switch (side->type) {
    case FLOAT16: WIDEN(_mm256_cvtph_ps(LOAD16));
    case BFLOAT16: WIDEN(_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(LOAD16), 16)));
    case INT8: WIDEN(DEQUANTISE(_mm256_cvtepi8_epi32(LOAD8)));
    case UINT8: WIDEN(DEQUANTISE(_mm256_cvtepu8_epi32(LOAD8)));
    case INT16: WIDEN(DEQUANTISE(_mm256_cvtepi16_epi32(LOAD16)));
    default: return from;
    }
}

AVX2 static double sum_of(__m256d lanes) {
    __m128d pair = _mm_add_pd(_mm256_castpd256_pd128(lanes), _mm256_extractf128_pd(lanes, 1));
    return _mm_cvtsd_f64(_mm_add_sd(pair, _mm_unpackhi_pd(pair, pair)));
}

AVX2 static double max_of(__m256d lanes) {
    __m128d pair = _mm_max_pd(_mm256_castpd256_pd128(lanes), _mm256_extractf128_pd(lanes, 1));
    return _mm_cvtsd_f64(_mm_max_sd(pair, _mm_unpackhi_pd(pair, pair)));
}

#define LOAD4(bytes) _mm256_cvtps_pd(_mm_castsi128_ps(_mm_loadu_si128((const __m128i *)(bytes))))

/* Fills in all but the ULPs and the worst index. The arithmetic units bound this loop, so it is compiled
 * twice: `expect_zeros` adds the bookkeeping for zero goldens. Returns whether the chunk has any. */
AVX2 static inline __attribute__((always_inline)) int measure(const Job *job, Chunk chunk, const int expect_zeros,
                                                              Totals *t) {
    const size_t actual_size = ITEM_SIZE[job->actual.type], golden_size = ITEM_SIZE[job->golden.type];
    uintptr_t actual_ahead = (uintptr_t)job->actual.data + chunk.start * actual_size + AHEAD;
    uintptr_t golden_ahead = (uintptr_t)job->golden.data + chunk.start * golden_size + AHEAD;
    const __m256d sign = _mm256_set1_pd(-0.0), zero_golden = _mm256_set1_pd(ZERO_GOLDEN);
    __m256d aa = _mm256_setzero_pd(), gg = aa, ag = aa, dd = aa, sum_abs = aa, sum_rel = aa;
    __m256d max_abs = aa, max_rel = aa, max_at_zero = aa, min_size = _mm256_set1_pd(1);
    __m256i zeros = _mm256_setzero_si256();

    for (size_t i = 0; i < chunk.count * sizeof(float); i += STEP * sizeof(float)) {
        _mm_prefetch((const char *)(actual_ahead += STEP * actual_size), _MM_HINT_T0);
        _mm_prefetch((const char *)(golden_ahead += STEP * golden_size), _MM_HINT_T0);
#pragma GCC unroll 4
        for (size_t lane = 0; lane < STEP * sizeof(float); lane += 4 * sizeof(float)) {
            __m256d a = LOAD4(chunk.actual + i + lane), g = LOAD4(chunk.golden + i + lane);
            aa = _mm256_fmadd_pd(a, a, aa);
            gg = _mm256_fmadd_pd(g, g, gg);
            ag = _mm256_fmadd_pd(a, g, ag);
            __m256d error = _mm256_andnot_pd(sign, _mm256_sub_pd(a, g)), size = _mm256_andnot_pd(sign, g);
            dd = _mm256_fmadd_pd(error, error, dd);
            sum_abs = _mm256_add_pd(sum_abs, error);
            max_abs = _mm256_max_pd(max_abs, error);
            __m256d relative = _mm256_div_pd(error, size);
            if (expect_zeros) {
                __m256d is_zero = _mm256_cmp_pd(size, zero_golden, _CMP_LE_OQ);
                relative = _mm256_andnot_pd(is_zero, relative);
                zeros = _mm256_sub_epi64(zeros, _mm256_castpd_si256(is_zero));
                max_at_zero = _mm256_max_pd(max_at_zero, _mm256_and_pd(is_zero, error));
            } else {
                min_size = _mm256_min_pd(min_size, size);
            }
            sum_rel = _mm256_add_pd(sum_rel, relative);
            max_rel = _mm256_max_pd(max_rel, relative);
        }
    }
    t->sum_aa = sum_of(aa), t->sum_gg = sum_of(gg), t->sum_ag = sum_of(ag), t->sum_dd = sum_of(dd);
    t->sum_abs = sum_of(sum_abs), t->sum_rel = sum_of(sum_rel);
    t->max_abs = max_of(max_abs), t->max_rel = max_of(max_rel), t->max_abs_at_zero = max_of(max_at_zero);
    t->zero_goldens = (double)(zeros[0] + zeros[1] + zeros[2] + zeros[3]);
    return t->zero_goldens || _mm256_movemask_pd(_mm256_cmp_pd(min_size, zero_golden, _CMP_LE_OQ));
}

/* The largest error in binades of its golden, to float32's accuracy; infinite past its range. */
AVX2 static double max_binades(const Job *job, Chunk chunk) {
    const __m256 sign = _mm256_set1_ps(-0.0f), exponent = _mm256_set1_ps(INFINITY);
    const __m256 smallest_normal = _mm256_set1_ps((float)job->smallest_normal);
    __m256 most = _mm256_setzero_ps();
    for (size_t i = 0; i < chunk.count * sizeof(float); i += sizeof most) {
        __m256 a = _mm256_castsi256_ps(_mm256_loadu_si256((const __m256i *)(chunk.actual + i)));
        __m256 g = _mm256_castsi256_ps(_mm256_loadu_si256((const __m256i *)(chunk.golden + i)));
        __m256 binade = _mm256_max_ps(_mm256_and_ps(g, exponent), smallest_normal);
        most = _mm256_max_ps(most, _mm256_div_ps(_mm256_andnot_ps(sign, _mm256_sub_ps(a, g)), binade));
    }
    return max_of(_mm256_cvtps_pd(_mm_max_ps(_mm256_castps256_ps128(most), _mm256_extractf128_ps(most, 1))));
}

static void merge(Totals *t, const Totals *part) {
    t->sum_aa += part->sum_aa, t->sum_gg += part->sum_gg, t->sum_ag += part->sum_ag, t->sum_dd += part->sum_dd;
    t->sum_abs += part->sum_abs, t->sum_rel += part->sum_rel, t->zero_goldens += part->zero_goldens;
    t->max_abs = larger(t->max_abs, part->max_abs);
    t->max_rel = larger(t->max_rel, part->max_rel);
    t->max_binades = larger(t->max_binades, part->max_binades);
    t->max_abs_at_zero = larger(t->max_abs_at_zero, part->max_abs_at_zero);
}

AVX2 void add_avx2(const Job *job, size_t start, size_t stop, Totals *totals) {
    if (job->actual.type >= INT32 || job->golden.type >= INT32) {
        add_portable(job, start, stop, totals);
        return;
    }
    float actual_buffer[CHUNK], golden_buffer[CHUNK];
    /* Tracking an index in the vector loop is dear, so remember the worst chunk and search it once. */
    size_t worst_start = 0, worst_stop = 0, vector_stop = stop - (stop - start) % STEP;
    double worst_error = -1;
    int zeros = 0;
    for (; start < vector_stop; start += CHUNK) {
        size_t count = vector_stop - start < CHUNK ? vector_stop - start : CHUNK;
        Chunk chunk = {as_floats(&job->actual, start, count, actual_buffer),
                       as_floats(&job->golden, start, count, golden_buffer), start, count};
        Totals part;
        if (job->instructions == WITH_AVX512)
            measure_avx512(job, chunk, &part);
        /* A chunk is likely to have zeros if the one before it had. */
        else if (zeros || measure(job, chunk, 0, &part))
            zeros = measure(job, chunk, 1, &part);
        /* A value is less than twice its binade, so most chunks cannot hold the most ULPs. */
        double bound = larger(2 * part.max_rel, part.max_abs_at_zero / job->smallest_normal);
        part.max_binades = bound > totals->max_binades ? max_binades(job, chunk) : 0;
        if (!isfinite(part.sum_abs + part.max_binades)) {
            add_portable(job, start, start + count, totals);
            continue;
        }
        if (part.max_abs > totals->max_abs)
            worst_start = start, worst_stop = start + count, worst_error = part.max_abs;
        merge(totals, &part);
    }
    add_portable(job, vector_stop, stop, totals);
    if (totals->max_abs == worst_error) {
        Totals searched = {0};
        add_portable(job, worst_start, worst_stop, &searched);
        totals->worst_index = searched.worst_index;
    }
}

#else

int has_avx2(void) { return 0; }

void add_avx2(const Job *job, size_t start, size_t stop, Totals *totals) { add_portable(job, start, stop, totals); }

#endif
