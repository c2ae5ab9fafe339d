/* Times two models in turns, so close together that whatever else loads the device slows both alike. */

#include <math.h>
#include <stdlib.h>

#include "modes.h"

/* paired.py gives the reasons for these. */
enum { ROUND_MS = 400, TURN_MS = 4, FEWEST_PAIRS = 6 };
/* A pair takes two turns, so only a machine that speeds up many times over could fill this. */
enum { MOST_PAIRS = 4096 };

static int ascending(const void *one, const void *other) {
    double first = *(const double *)one, second = *(const double *)other;
    return (first > second) - (first < second);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static double turn_ms(Engine *engine, size_t inferences) {
    double *times = allocate(inferences * sizeof *times);
    for (size_t index = 0; index < inferences; index++) times[index] = inference_ms(engine);
    double usual = median(times, inferences);
    free(times);
    return fmax(usual, 1e-4); /* A coarse clock may not have moved. */
}

static Json *time_round(const Json *request, int first) {
    static double log_ratios[MOST_PAIRS], old_ms[MOST_PAIRS];
    Engine *engines[2];
    for (int turn = 0; turn < 2; turn++) {
        const Json *changes = json_at(json_get(request, "sides"), (size_t)(first ^ turn));
        feed_sample(engines[first ^ turn] = loaded_engine(json_changed(request, changes)), request, 0);
    }
    size_t warmup = (size_t)json_number(request, "warmup") + 1, pairs = 0;
    double usual_ms = fmin(turn_ms(engines[first], warmup), turn_ms(engines[!first], warmup)), started = now_ms();
    for (int lead = 0; pairs % 2 || pairs < FEWEST_PAIRS || (now_ms() - started < ROUND_MS && pairs < MOST_PAIRS);
         pairs++) {
        double spent_ms[2];
        lead = pairs % 2 ? !lead : (int)(random() & 1);
        for (int turn = 0; turn < 2; turn++) {
            spent_ms[lead ^ turn] = turn_ms(engines[lead ^ turn], (size_t)ceil(TURN_MS / usual_ms));
        }
        log_ratios[pairs] = log(spent_ms[1] / spent_ms[0]);
        old_ms[pairs] = spent_ms[0];
    }
    engine_close(engines[0]);
    engine_close(engines[1]);
    Json *round = json_new(JSON_OBJECT);
    json_add(round, "ratio", json_of_number(exp(median(log_ratios, pairs))));
    json_add(round, "old_ms", json_of_number(median(old_ms, pairs)));
    return round;
}

Json *time_in_turns(const Json *request) {
    Json *result = json_new(JSON_OBJECT), *rounds = json_add(result, "rounds", json_new(JSON_LIST));
    double deadline = now_ms() + 1e3 * json_number(request, "seconds");
    srandom((unsigned)fmod(deadline * 1e3, 1e9));
    do json_add(rounds, NULL, time_round(request, rounds->count % 2));
    while ((double)rounds->count < json_number(request, "rounds") && now_ms() < deadline);
    return result;
}
