/* A host of three exports, valid as C and as C++. `test_hosts.py` defines them. */

#include <pthread.h>

#include "echo.h"
#include "pick.h"
#include "scale.h"

#define EXPECT(condition)                                                              \
    if (!(condition)) canela_print_debug("line %d: %s", __LINE__, #condition), exit(1)

static void test_every_type_passes_in_as_a_scalar_and_comes_back(void) {
    canela_value values[echo_input_count + echo_output_count];
    int count = 0;
#define SEND(name, type, known)                                                        \
    {                                                                                  \
        type content;                                                                  \
        memset(&content, count + 1, sizeof content);                                   \
        values[count] = canela_value_from_##name(content);                             \
        canela_buffer *back = canela_buffer_create(known, 0, NULL);                    \
        values[echo_input_count + count] = canela_value_from_buffer(back);             \
        count++;                                                                       \
    }
    CANELA_ELEMENT_TYPES(SEND)
    EXPECT(count == echo_input_count && echo_run_packed(values, 2 * count, NULL) == CANELA_OK);
    for (int index = 0; index < count; index++) {
        canela_buffer *back = NULL;
        EXPECT(canela_value_to_buffer(values[count + index], &back) == CANELA_OK);
        EXPECT(!memcmp(back->data, &values[index].as, canela_element_bytes(back->dtype)));
        canela_buffer_destroy(back);
    }
}

/* x[n] and a factor to x * factor + 1. */
static void scale_large(canela_context *context, int64_t size) {
    canela_buffer *x = canela_buffer_create(CANELA_FLOAT32, 1, &size);
    canela_buffer *y = canela_buffer_create(CANELA_FLOAT32, 1, NULL);
    EXPECT(canela_buffer_allocate(x) == CANELA_OK);
    for (int64_t index = 0; index < size; index++) ((float *)x->data)[index] = (float)index;
    canela_value values[] = {CANELA_VALUE(x), CANELA_VALUE(0.5), CANELA_VALUE(y)};
    EXPECT(scale_run_packed(values, 3, context) == CANELA_OK && y->shape[0] == size);
    for (int64_t index = 0; index < size; index++)
        EXPECT(((float *)y->data)[index] == (float)index / 2 + 1);
    canela_buffer_destroy(x);
    canela_buffer_destroy(y);
}

/* Each thread gets its own results, and its own message. */
static void *call_both(void *argument) {
    int64_t own = *(int64_t *)argument, outside = 100 + own;
    char expected[64];
    int32_t square[pick_out_result_elements];
    snprintf(expected, sizeof expected, "index %" PRId64 " is out of bounds", outside);
    for (int turn = 0; turn < 3; turn++) {
        EXPECT(pick_run(&own, square) == CANELA_OK && square[0] == own * own);
        EXPECT(!*pick_last_error() && pick_run(&outside, square) == CANELA_CHECK_FAILED);
        scale_large(NULL, 200000 + own);
        EXPECT(strstr(pick_last_error(), expected));
    }
    return NULL;
}

static int own_launches;

static void launch_backwards(canela_task *callback, void *data, int32_t tasks) {
    own_launches++;
    for (int32_t task = tasks - 1; task >= 0; task--) callback(task, tasks, data);
}

static int32_t interrupt(canela_context *context) { return context->parallel_launch != NULL; }

static int32_t stop_at_warning(canela_context *context, const int64_t *details, int64_t count) {
    return strstr(context->message, "negative") && count == 1 && details[0] == 2;
}

static void test_refusals(canela_context *context) {
    int64_t size = 3, other = 4, none = 0;
    float input[] = {0, 1, 2}, output[4] = {0};
    canela_buffer x = {input, CANELA_CPU, 0, 1, CANELA_FLOAT32, &size, NULL, 0, NULL};
    canela_buffer y = {output, CANELA_CPU, 0, 1, CANELA_FLOAT32, &size, NULL, 0, NULL};
    canela_value values[] = {CANELA_VALUE(&x), CANELA_VALUE(2.0), CANELA_VALUE(&y)};
    int32_t count = 3;
#define REFUSED(place, wrong, status, words)                                           \
    {                                                                                  \
        char saved[sizeof(place)];                                                     \
        memcpy(saved, &(place), sizeof saved);                                         \
        place = wrong;                                                                 \
        EXPECT(scale_run_packed(values, count, context) == status);                    \
        EXPECT(strstr(context->message, words) && strstr(scale_last_error(), words));  \
        memcpy(&(place), saved, sizeof saved);                                         \
    }
    REFUSED(count, 2, CANELA_MISMATCH, "the number of values is wrong: expected 3 values")
    REFUSED(values[1].tag, CANELA_INT32, CANELA_MISMATCH, "tag: expected 'factor': float64[]")
    REFUSED(x.dtype, CANELA_INT32, CANELA_MISMATCH, "type or device: expected 'x': float32[n]")
    REFUSED(y.shape, &other, CANELA_MISMATCH, "shape: expected 'result': float32[n]")
    REFUSED(x.shape, &none, CANELA_MISMATCH, "n >= 1")
    REFUSED(y.data, input, CANELA_MISMATCH, "overlaps")
    input[2] = -2;
    REFUSED(context->on_failure, stop_at_warning, CANELA_CHECK_FAILED, "(first false at index 2)")
    EXPECT(scale_run_packed(values, count, context) == CANELA_OK && !context->message);
    EXPECT(output[2] == -3 && strstr(scale_last_error(), "negative"));
    EXPECT(pick_run(&size, NULL) == CANELA_MISMATCH && strstr(pick_last_error(), "null"));

    size = 200000;
    canela_buffer *large = canela_buffer_create(CANELA_FLOAT32, 1, &size);
    EXPECT(canela_buffer_allocate(large) == CANELA_OK);
    memset(large->data, 0, 4 * (size_t)size);
    values[0] = CANELA_VALUE(large);
    y.data = NULL;
    REFUSED(context->on_busy, interrupt, CANELA_INTERRUPTED, "interrupted")
    canela_buffer_destroy(large);
}

int main(void) {
    canela_set_threads(3);
    test_every_type_passes_in_as_a_scalar_and_comes_back();
    pthread_t callers[4];
    int64_t numbers[] = {0, 1, 2, 3};
    for (int k = 0; k < 4; k++) pthread_create(&callers[k], NULL, call_both, &numbers[k]);
    for (int k = 0; k < 4; k++) pthread_join(callers[k], NULL);
    canela_context context = {launch_backwards, NULL, NULL, NULL, 0};
    scale_large(&context, 1);
    EXPECT(own_launches == 0);
    scale_large(&context, 300000);
    EXPECT(own_launches > 0);
    test_refusals(&context);
    return 0;
}
