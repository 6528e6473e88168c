/* A host program that uses all of canela.h. It is valid as C and as C++. */

#include <pthread.h>
#include <stddef.h>

#include "canela.h"
/* Defines `load_program`: (x[n], amount) to (x + amount, an array of `amount` sevens). */
#include "program.h"

#define EXPECT(condition) \
    if (!(condition)) canela_print_debug("line %d: %s", __LINE__, #condition), exit(1)

enum { LARGE = 150000 };
static canela_program program;

static void test_values(void) {
#define ROUND_TRIP(name, type, known)                                    \
    {                                                                    \
        type content;                                                    \
        type back;                                                       \
        memset(&content, 1, sizeof content);                             \
        canela_value value = CANELA_VALUE(content);                      \
        EXPECT(value.tag == known && CANELA_TAG_OF(type) == value.tag);  \
        EXPECT(canela_value_to_##name(value, &back) == CANELA_OK);       \
        EXPECT(memcmp(&content, &back, sizeof back) == 0);               \
        value.tag ^= 8 << 8;                                             \
        EXPECT(canela_value_to_##name(value, &back) == CANELA_MISMATCH); \
    }
    ROUND_TRIP(boolean, bool, CANELA_BOOL)
    ROUND_TRIP(int8, int8_t, CANELA_INT8)
    ROUND_TRIP(int16, int16_t, CANELA_INT16)
    ROUND_TRIP(int32, int32_t, CANELA_INT32)
    ROUND_TRIP(int64, int64_t, CANELA_INT64)
    ROUND_TRIP(uint8, uint8_t, CANELA_UINT8)
    ROUND_TRIP(uint16, uint16_t, CANELA_UINT16)
    ROUND_TRIP(uint32, uint32_t, CANELA_UINT32)
    ROUND_TRIP(uint64, uint64_t, CANELA_UINT64)
    ROUND_TRIP(float16, canela_float16, CANELA_FLOAT16)
    ROUND_TRIP(bfloat16, canela_bfloat16, CANELA_BFLOAT16)
    ROUND_TRIP(float32, float, CANELA_FLOAT32)
    ROUND_TRIP(float64, double, CANELA_FLOAT64)
    ROUND_TRIP(buffer, canela_buffer *, CANELA_BUFFER)
    ROUND_TRIP(pointer, void *, CANELA_POINTER)

    int64_t shape[] = {2, 3};
    canela_buffer *buffer = canela_buffer_create(CANELA_BFLOAT16, 2, shape);
    canela_float16 half = {0xC100};
    canela_value values[5];
    canela_values_build(values, 5, CANELA_VALUE((int8_t)-3), CANELA_VALUE(UINT64_MAX),
                        CANELA_VALUE(half), CANELA_VALUE(0.5), CANELA_VALUE(buffer));
    canela_values_print(stdout, values, 5);
    canela_buffer_destroy(buffer);
}

static void test_buffers(void) {
    int64_t shape[] = {2, 3}, transposed[] = {1, 2}, huge[] = {INT64_MAX, 2};
    double element = 0;
    canela_buffer *buffer = canela_buffer_create(CANELA_FLOAT32, 2, shape);
    EXPECT(canela_buffer_load_float(buffer, 0, &element) == CANELA_MISMATCH);
    EXPECT(canela_buffer_allocate(buffer) == CANELA_OK);
    EXPECT(canela_buffer_allocate(buffer) == CANELA_OK);
    EXPECT((uintptr_t)canela_buffer_const_data(buffer) % CANELA_ALIGNMENT == 0);
    for (int index = 0; index < 6; index++) ((float *)canela_buffer_data(buffer))[index] = index;
    EXPECT(canela_buffer_load_float(buffer, 4, &element) == CANELA_OK && element == 4);
    buffer->strides = transposed;
    EXPECT(canela_buffer_load_float(buffer, 4, &element) == CANELA_OK && element == 3);
    EXPECT(canela_buffer_load_float(buffer, 6, &element) == CANELA_MISMATCH);
    canela_buffer_free(buffer);
    canela_buffer_destroy(buffer);

    buffer = canela_buffer_create(CANELA_INT8, 2, huge);
    EXPECT(canela_buffer_allocate(buffer) == CANELA_OUT_OF_MEMORY);
    canela_buffer_destroy(buffer);
    buffer = canela_buffer_create_default();
    EXPECT(canela_buffer_elements(buffer) == 1 && !canela_buffer_data(buffer));
    canela_buffer_destroy(buffer);
    EXPECT(!canela_buffer_create(CANELA_POINTER, 0, NULL));
}

static void write_halves(const char *path) {
    FILE *file = fopen(path, "wb");
    for (uint32_t index = 0; index < 2 << 16; index++) {
        uint16_t bits = (uint16_t)index;
        double value = 0;
        EXPECT(!canela_load_float(index >> 16 ? CANELA_BFLOAT16 : CANELA_FLOAT16, &bits, &value));
        fwrite(&value, sizeof value, 1, file);
    }
    fclose(file);
}

static int own_launches;
static int64_t reported;

static void launch_backwards(canela_task *callback, void *data, int32_t tasks) {
    own_launches++;
    for (int32_t task = tasks - 1; task >= 0; task--) callback(task, tasks, data);
}

static int32_t note_failure(canela_context *context, const int64_t *details, int64_t count) {
    reported = count == 1 && context->position == 0 ? details[0] : 0;
    return 0;
}

static void *run_large(void *context) {
    int64_t size = LARGE;
    canela_buffer *x = canela_buffer_create(CANELA_INT64, 1, &size);
    canela_buffer *y = canela_buffer_create(CANELA_INT64, 1, NULL);
    canela_buffer *z = canela_buffer_create(CANELA_INT64, 1, NULL);
    EXPECT(canela_buffer_allocate(x) == CANELA_OK);
    for (int64_t index = 0; index < size; index++) ((int64_t *)x->data)[index] = index;
    for (int64_t amount = 1; amount < 6; amount++) {
        canela_value values[] = {CANELA_VALUE(x), CANELA_VALUE(amount), CANELA_VALUE(y),
                                 CANELA_VALUE(z)};
        void *given = y->data;
        EXPECT(canela_run(&program, values, 4, (canela_context *)context) == CANELA_OK);
        EXPECT(y->shape[0] == size && (!given || y->data == given));
        for (int64_t index = 0; index < size; index++)
            EXPECT(((int64_t *)y->data)[index] == index + amount);
        EXPECT(z->shape[0] == amount && ((int64_t *)z->data)[amount - 1] == 7);
        canela_buffer_free(z);
    }
    canela_buffer_destroy(x);
    canela_buffer_destroy(y);
    canela_buffer_destroy(z);
    return NULL;
}

static void test_refusals(canela_context *context) {
    int64_t size = 3, other = 4, input[] = {0, 1, 2, 3}, output[3] = {0};
    canela_buffer x = {input, CANELA_CPU, 0, 1, CANELA_INT64, &size, NULL, 8, NULL};
    canela_buffer y = {output, CANELA_CPU, 0, 1, CANELA_INT64, &size, NULL, 0, NULL};
    canela_buffer *z = canela_buffer_create(CANELA_INT64, 1, NULL);
    canela_value values[] = {CANELA_VALUE(&x), CANELA_VALUE((int64_t)1), CANELA_VALUE(&y),
                             CANELA_VALUE(z)};
#define REFUSED(place, wrong, status, at, words)                                \
    {                                                                           \
        char saved[sizeof(place)];                                              \
        memcpy(saved, &(place), sizeof saved);                                  \
        place = wrong;                                                          \
        EXPECT(canela_run(&program, values, count, context) == status);         \
        EXPECT(context->position == at && strstr(context->message, words));     \
        EXPECT(canela_run(&program, values, count, NULL) == status);            \
        memcpy(&(place), saved, sizeof saved);                                  \
    }
    int32_t count = 4;
    REFUSED(count, 3, CANELA_MISMATCH, -1, "number of values")
    REFUSED(values[1].tag, CANELA_INT32, CANELA_MISMATCH, 1, "tag")
    REFUSED(values[0].as.buffer, NULL, CANELA_MISMATCH, 0, "tag")
    REFUSED(x.dtype, CANELA_FLOAT64, CANELA_MISMATCH, 0, "element type")
    REFUSED(x.device_type, 2, CANELA_MISMATCH, 0, "device")
    REFUSED(x.ndim, 0, CANELA_MISMATCH, 0, "dimensions")
    REFUSED(x.data, NULL, CANELA_MISMATCH, 0, "null data")
    REFUSED(x.strides, &other, CANELA_MISMATCH, 0, "strides")
    REFUSED(size, -1, CANELA_MISMATCH, 0, "shape")
    REFUSED(y.shape, &other, CANELA_MISMATCH, 2, "shape")
    REFUSED(y.data, input, CANELA_MISMATCH, -1, "overlaps")
    REFUSED(z->data, output, CANELA_MISMATCH, 3, "depends on data")
    REFUSED(values[1].as.int64, -9, CANELA_CHECK_FAILED, 0, "check failed")
    EXPECT(reported == -9 && output[0] == 0);
    REFUSED(values[1].as.int64, INT64_MAX, CANELA_OUT_OF_MEMORY, -1, "memory")
    EXPECT(canela_run(&program, values, count, context) == CANELA_OK && !context->message);
    EXPECT(output[0] == 2 && output[2] == 4);
    canela_buffer_destroy(z);
}

static void count_task(int32_t task, int32_t tasks, void *data) { ((int32_t *)data)[task] += tasks; }

static void test_parallel_launch(void) {
    int32_t counts[11] = {0};
    canela_parallel_launch(count_task, counts, 0);
    canela_parallel_launch(count_task, counts, 10);
    for (int index = 0; index < 11; index++)
        EXPECT(counts[index] == (index < 3 ? 3 : 0) + (index < 10 ? 10 : 0));
}

int main(int count, char **arguments) {
    EXPECT(count == 2);
    program = load_program();
    canela_set_threads(3);
    test_values();
    test_buffers();
    write_halves(arguments[1]);
    test_parallel_launch();

    pthread_t callers[3];
    for (int index = 0; index < 3; index++) pthread_create(&callers[index], NULL, run_large, NULL);
    for (int index = 0; index < 3; index++) pthread_join(callers[index], NULL);
    canela_context context = {launch_backwards, NULL, note_failure, NULL, 0};
    run_large(&context);
    EXPECT(own_launches == 5);
    test_refusals(&context);
    return 0;
}
