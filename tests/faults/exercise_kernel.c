/* Calls the kernel on every pair of types, on buffers that end where their data does and start at any alignment. */
#include <stdio.h>
#include <stdlib.h>

#include "kernel.h"

static char *filled(size_t bytes, size_t skew, int is_wild) {
    char *memory = malloc(bytes + skew);
    /* Wild bytes make NaNs, infinities and the largest integers. */
    for (size_t i = 0; i < bytes + skew; i++) memory[i] = is_wild ? (rand() % 3 ? rand() : 0xff) : rand() % 0x40;
    return memory;
}

int main(void) {
    static const size_t edges[] = {63, 64, 65, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK + 7};
    long calls = 0;
    for (int pair = 0; pair < TYPE_COUNT * TYPE_COUNT; pair++)
        for (size_t step = 0; step < 3 * (40 + sizeof edges / sizeof *edges); step++) {
            ElementType mine = pair / TYPE_COUNT, right = pair % TYPE_COUNT;
            size_t count = step / 3 < 40 ? step / 3 : edges[step / 3 - 40], skew = rand() % 8;
            char *actual = filled(count * ITEM_SIZE[mine], skew, step % 3 == 1);
            char *golden = filled(count * ITEM_SIZE[right], skew, step % 3);
            Job job = {{actual + skew, mine, 0.5f, 3}, {golden + skew, right, 1, 0}, 1.2e-38, 0, WITH_AVX2};
            Totals totals = {0};
            add_portable(&job, 0, count, &totals), calls++;
            if (has_avx2()) add_avx2(&job, 0, count, &totals);
            job.instructions = WITH_AVX512;
            if (has_avx512()) add_avx2(&job, 0, count, &totals);
            free(actual), free(golden);
        }
    printf("%ld\n", calls);
    return 0;
}
