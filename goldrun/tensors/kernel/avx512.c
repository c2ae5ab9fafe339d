/* The inner loop of avx2.c on registers twice as wide, for the CPUs that have AVX-512. */
#include "kernel.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>

#define AVX512 __attribute__((target("avx512f")))

int has_avx512(void) { return has_avx2() && __builtin_cpu_supports("avx512f"); }

#define LOAD8(bytes) _mm512_cvtps_pd(_mm256_castsi256_ps(_mm256_loadu_si256((const __m256i *)(bytes))))

/* Masks make zero goldens cheap here, so one loop serves chunks with them and without. */
AVX512 void measure_avx512(const Job *job, Chunk chunk, Totals *t) {
    const size_t actual_size = ITEM_SIZE[job->actual.type], golden_size = ITEM_SIZE[job->golden.type];
    uintptr_t actual_ahead = (uintptr_t)job->actual.data + chunk.start * actual_size + AHEAD;
    uintptr_t golden_ahead = (uintptr_t)job->golden.data + chunk.start * golden_size + AHEAD;
    const __m512d zero_golden = _mm512_set1_pd(ZERO_GOLDEN);
    __m512d aa = _mm512_setzero_pd(), gg = aa, ag = aa, dd = aa, sum_abs = aa, sum_rel = aa;
    __m512d max_abs = aa, max_rel = aa, max_at_zero = aa;
    size_t zeros = 0;

    for (size_t i = 0; i < chunk.count * sizeof(float); i += STEP * sizeof(float)) {
        _mm_prefetch((const char *)(actual_ahead += STEP * actual_size), _MM_HINT_T0);
        _mm_prefetch((const char *)(golden_ahead += STEP * golden_size), _MM_HINT_T0);
#pragma GCC unroll 2
        for (size_t lane = 0; lane < STEP * sizeof(float); lane += 8 * sizeof(float)) {
            __m512d a = LOAD8(chunk.actual + i + lane), g = LOAD8(chunk.golden + i + lane);
            aa = _mm512_fmadd_pd(a, a, aa);
            gg = _mm512_fmadd_pd(g, g, gg);
            ag = _mm512_fmadd_pd(a, g, ag);
            __m512d error = _mm512_abs_pd(_mm512_sub_pd(a, g)), size = _mm512_abs_pd(g);
            dd = _mm512_fmadd_pd(error, error, dd);
            sum_abs = _mm512_add_pd(sum_abs, error);
            max_abs = _mm512_max_pd(max_abs, error);
            __mmask8 is_zero = _mm512_cmp_pd_mask(size, zero_golden, _CMP_LE_OQ);
            __m512d relative = _mm512_maskz_div_pd((__mmask8)~is_zero, error, size);
            zeros += (size_t)__builtin_popcount(is_zero);
            max_at_zero = _mm512_mask_max_pd(max_at_zero, is_zero, max_at_zero, error);
            sum_rel = _mm512_add_pd(sum_rel, relative);
            max_rel = _mm512_max_pd(max_rel, relative);
        }
    }
    t->sum_aa = _mm512_reduce_add_pd(aa), t->sum_gg = _mm512_reduce_add_pd(gg);
    t->sum_ag = _mm512_reduce_add_pd(ag), t->sum_dd = _mm512_reduce_add_pd(dd);
    t->sum_abs = _mm512_reduce_add_pd(sum_abs), t->sum_rel = _mm512_reduce_add_pd(sum_rel);
    t->max_abs = _mm512_reduce_max_pd(max_abs), t->max_rel = _mm512_reduce_max_pd(max_rel);
    t->max_abs_at_zero = _mm512_reduce_max_pd(max_at_zero);
    t->zero_goldens = (double)zeros;
}

#else

int has_avx512(void) { return 0; }

#endif
