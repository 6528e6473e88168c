/* The export `model`, behind the requests of `exported.py`: it has float32 in and float32 out. */

#include <time.h>

#include "model.h"

static double now(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Reads the input from one file, writes the output to another, and prints each call's seconds. */
int main(int count, char **arguments) {
    static _Alignas(CANELA_ALIGNMENT) float input[INPUT_ELEMENTS], output[OUTPUT_ELEMENTS];
    if (count != 4) return 2;
    FILE *source = fopen(arguments[1], "rb"), *target = fopen(arguments[2], "wb");
    if (!source || !target || !fread(input, sizeof input, 1, source)) return 2;
    for (int calls = atoi(arguments[3]); calls > 0; calls--) {
        double start = now();
        if (model_run(input, output)) return canela_print_debug("%s", model_last_error()), 1;
        printf("%.9f\n", now() - start);
    }
    return !fwrite(output, sizeof output, 1, target);
}
