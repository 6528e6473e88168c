/* The C interface of Canela's runtime, for just-in-time and exported programs alike.
 *
 * It needs C99 (C11 for CANELA_VALUE and CANELA_TAG_OF) or C++11, and a 64-bit little-endian
 * system. The helpers are inline, so the only symbols to link are those under "Programs" and
 * "Threads". No function here aborts. */

#ifndef CANELA_H
#define CANELA_H

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CANELA_ABI_VERSION 1
#define CANELA_ALIGNMENT 64
#define CANELA_CPU 1

#ifdef __cplusplus
extern "C" {
#endif

enum {
    CANELA_OK = 0,
    CANELA_MISMATCH = 1, /* A wrong count, tag, type, shape or layout. Nothing was run. */
    CANELA_CHECK_FAILED = 2,
    CANELA_OUT_OF_MEMORY = 3,
    CANELA_INTERRUPTED = 4,
    CANELA_UNSUPPORTED_CPU = 5 /* This CPU lacks the program's instructions. Nothing was run. */
};

/* ---- Types ---- */

typedef struct { uint16_t bits; } canela_float16;
typedef struct { uint16_t bits; } canela_bfloat16;

/* A tag is DLPack's DLDataType (code, bits, lanes), read as one integer. */
typedef int32_t canela_tag;
#define CANELA_TAG(code, bits) ((code) | (bits) << 8 | 1 << 16)

enum {
    CANELA_BOOL = CANELA_TAG(6, 8),
    CANELA_INT8 = CANELA_TAG(0, 8),
    CANELA_INT16 = CANELA_TAG(0, 16),
    CANELA_INT32 = CANELA_TAG(0, 32),
    CANELA_INT64 = CANELA_TAG(0, 64),
    CANELA_UINT8 = CANELA_TAG(1, 8),
    CANELA_UINT16 = CANELA_TAG(1, 16),
    CANELA_UINT32 = CANELA_TAG(1, 32),
    CANELA_UINT64 = CANELA_TAG(1, 64),
    CANELA_FLOAT16 = CANELA_TAG(2, 16),
    CANELA_BFLOAT16 = CANELA_TAG(4, 16),
    CANELA_FLOAT32 = CANELA_TAG(2, 32),
    CANELA_FLOAT64 = CANELA_TAG(2, 64),
    CANELA_POINTER = CANELA_TAG(3, 64),
    CANELA_BUFFER = CANELA_TAG(3, 0)
};

/* Up to `release`, this is a DLTensor, and a DLTensor may stand in for any buffer that has data. */
typedef struct canela_buffer {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t ndim;
    canela_tag dtype;
    int64_t *shape;
    int64_t *strides; /* In elements, or NULL for C order. */
    uint64_t byte_offset;
    void (*release)(void *data); /* NULL if the data are borrowed. */
} canela_buffer;

/* Applies X(name, C type, tag) to each type. */
#define CANELA_ELEMENT_TYPES(X)                   \
    X(boolean, bool, CANELA_BOOL)                 \
    X(int8, int8_t, CANELA_INT8)                  \
    X(int16, int16_t, CANELA_INT16)               \
    X(int32, int32_t, CANELA_INT32)               \
    X(int64, int64_t, CANELA_INT64)               \
    X(uint8, uint8_t, CANELA_UINT8)               \
    X(uint16, uint16_t, CANELA_UINT16)            \
    X(uint32, uint32_t, CANELA_UINT32)            \
    X(uint64, uint64_t, CANELA_UINT64)            \
    X(float16, canela_float16, CANELA_FLOAT16)    \
    X(bfloat16, canela_bfloat16, CANELA_BFLOAT16) \
    X(float32, float, CANELA_FLOAT32)             \
    X(float64, double, CANELA_FLOAT64)
#define CANELA_VALUE_TYPES(X)                 \
    CANELA_ELEMENT_TYPES(X)                   \
    X(buffer, canela_buffer *, CANELA_BUFFER) \
    X(pointer, void *, CANELA_POINTER)

/* NULL for an unknown tag. */
static inline const char *canela_tag_name(canela_tag tag) {
#define CANELA_CASE(name, type, known) case known: return #name;
    switch (tag) { CANELA_VALUE_TYPES(CANELA_CASE) }
#undef CANELA_CASE
    return NULL;
}

/* 0 unless it is the tag of an element type. */
static inline size_t canela_element_bytes(canela_tag tag) {
#define CANELA_CASE(name, type, known) case known: return sizeof(type);
    switch (tag) { CANELA_ELEMENT_TYPES(CANELA_CASE) }
#undef CANELA_CASE
    return 0;
}

/* Reads a float of any of the four types, exactly. */
static inline int32_t canela_load_float(canela_tag tag, const void *source, double *result) {
    uint16_t half = 0;
    float single = 0;
    if (tag == CANELA_FLOAT64) {
        memcpy(result, source, sizeof *result);
        return CANELA_OK;
    }
    if (tag == CANELA_FLOAT32) {
        memcpy(&single, source, sizeof single);
    } else if (tag == CANELA_FLOAT16 || tag == CANELA_BFLOAT16) {
        memcpy(&half, source, sizeof half);
        uint32_t bits = (uint32_t)half << 16;
        if (tag == CANELA_FLOAT16) {
            uint32_t sign = bits & 0x80000000u, exponent = half >> 10 & 31, fraction = half & 1023;
            float subnormal = (float)fraction / (float)(1 << 24);
            memcpy(&bits, &subnormal, sizeof bits);
            if (exponent) bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
            bits |= sign;
        }
        memcpy(&single, &bits, sizeof single);
    } else {
        return CANELA_MISMATCH;
    }
    *result = single;
    return CANELA_OK;
}

/* ---- Buffers ---- */

/* A buffer in C order with no data yet, or NULL. A NULL shape gives zeros, as suits an output. */
static inline canela_buffer *canela_buffer_create(canela_tag dtype, int32_t ndim,
                                                  const int64_t *shape) {
    if (ndim < 0 || !canela_element_bytes(dtype)) return NULL;
    size_t shape_bytes = (size_t)ndim * sizeof(int64_t);
    canela_buffer *buffer = (canela_buffer *)calloc(1, sizeof(canela_buffer) + shape_bytes);
    if (!buffer) return NULL;
    buffer->device_type = CANELA_CPU;
    buffer->ndim = ndim;
    buffer->dtype = dtype;
    buffer->shape = (int64_t *)(buffer + 1);
    if (shape) memcpy(buffer->shape, shape, shape_bytes);
    return buffer;
}

/* A float32 buffer with no dimensions and no data. */
static inline canela_buffer *canela_buffer_create_default(void) {
    return canela_buffer_create(CANELA_FLOAT32, 0, NULL);
}

/* The number of elements, or -1 if a size is negative or the product overflows. */
static inline int64_t canela_buffer_elements(const canela_buffer *buffer) {
    int64_t count = 1;
    for (int32_t axis = 0; axis < buffer->ndim; axis++) {
        if (buffer->shape[axis] < 0) return -1;
        if (buffer->shape[axis] == 0) count = 0;
    }
    for (int32_t axis = 0; count && axis < buffer->ndim; axis++) {
        if (count > INT64_MAX / buffer->shape[axis]) return -1;
        count *= buffer->shape[axis];
    }
    return count;
}

/* Gives up the data. The buffer can then be allocated, or receive an output, again. */
static inline void canela_buffer_free(canela_buffer *buffer) {
    if (!buffer) return;
    if (buffer->release) buffer->release(buffer->data);
    buffer->data = NULL;
    buffer->release = NULL;
    buffer->byte_offset = 0;
}

/* C99 has no aligned_alloc, so the byte before the data says where malloc's block starts. */
static inline void canela_release_aligned(void *data) {
    free((unsigned char *)data - ((unsigned char *)data)[-1]);
}

/* Replaces the data with uninitialised, aligned memory in C order. */
static inline int32_t canela_buffer_allocate(canela_buffer *buffer) {
    size_t element_bytes = buffer ? canela_element_bytes(buffer->dtype) : 0;
    if (!element_bytes) return CANELA_MISMATCH;
    int64_t count = canela_buffer_elements(buffer);
    if (count < 0 || count > INT64_MAX / 16) return CANELA_OUT_OF_MEMORY;
    unsigned char *start = (unsigned char *)malloc((size_t)count * element_bytes + CANELA_ALIGNMENT);
    if (!start) return CANELA_OUT_OF_MEMORY;
    unsigned char skipped = (unsigned char)(CANELA_ALIGNMENT - (uintptr_t)start % CANELA_ALIGNMENT);
    start[skipped - 1] = skipped;
    canela_buffer_free(buffer);
    buffer->data = start + skipped;
    buffer->strides = NULL;
    buffer->release = canela_release_aligned;
    return CANELA_OK;
}

/* Frees the data, and a buffer that came from one of the two functions that create. */
static inline void canela_buffer_destroy(canela_buffer *buffer) {
    canela_buffer_free(buffer);
    free(buffer);
}

static inline const void *canela_buffer_const_data(const canela_buffer *buffer) {
    return buffer && buffer->data ? (const char *)buffer->data + buffer->byte_offset : NULL;
}

static inline void *canela_buffer_data(canela_buffer *buffer) {
    return buffer && buffer->data ? (char *)buffer->data + buffer->byte_offset : NULL;
}

/* Reads the element of a float buffer at `position`, counted in C order whatever the strides. */
static inline int32_t canela_buffer_load_float(const canela_buffer *buffer, int64_t position,
                                               double *result) {
    const char *data = (const char *)canela_buffer_const_data(buffer);
    if (!data || position < 0 || position >= canela_buffer_elements(buffer)) return CANELA_MISMATCH;
    int64_t offset = buffer->strides ? 0 : position;
    for (int32_t axis = buffer->ndim - 1; buffer->strides && axis >= 0; axis--) {
        offset += position % buffer->shape[axis] * buffer->strides[axis];
        position /= buffer->shape[axis];
    }
    offset *= (int64_t)canela_element_bytes(buffer->dtype);
    return canela_load_float(buffer->dtype, data + offset, result);
}

/* ---- Tagged values ---- */

typedef struct canela_value {
    canela_tag tag;
#define CANELA_MEMBER(name, type, tag) type name;
    union { CANELA_VALUE_TYPES(CANELA_MEMBER) } as;
#undef CANELA_MEMBER
} canela_value;

/* For each type, such as int8:
 *     canela_value canela_value_from_int8(int8_t content);
 *     int32_t canela_value_to_int8(canela_value value, int8_t *result);
 * The second returns CANELA_MISMATCH, and sets nothing, if the value has another tag. */
#define CANELA_CONVERSIONS(name, type, known)                                        \
    static inline canela_value canela_value_from_##name(type content) {              \
        canela_value value;                                                          \
        memset(&value, 0, sizeof value);                                             \
        value.tag = known;                                                           \
        value.as.name = content;                                                     \
        return value;                                                                \
    }                                                                                \
    static inline int32_t canela_value_to_##name(canela_value value, type *result) { \
        if (value.tag != known) return CANELA_MISMATCH;                              \
        *result = value.as.name;                                                     \
        return CANELA_OK;                                                            \
    }
CANELA_VALUE_TYPES(CANELA_CONVERSIONS)
#undef CANELA_CONVERSIONS

/* Fills an array from the `count` values that follow. */
static inline void canela_values_build(canela_value *values, int32_t count, ...) {
    va_list rest;
    va_start(rest, count);
    for (int32_t index = 0; index < count; index++) values[index] = va_arg(rest, canela_value);
    va_end(rest);
}

static inline void canela_value_print(FILE *stream, canela_value value) {
    const char *name = canela_tag_name(value.tag);
    unsigned unused_bits = 64 - 8 * (unsigned)canela_element_bytes(value.tag);
    double real = 0;
    fprintf(stream, "%s", name ? name : "unknown");
    if (value.tag == CANELA_BUFFER && value.as.buffer) {
        const canela_buffer *buffer = value.as.buffer;
        name = canela_tag_name(buffer->dtype);
        fprintf(stream, " %s[", name ? name : "unknown");
        for (int32_t axis = 0; axis < buffer->ndim; axis++)
            fprintf(stream, "%s%" PRId64, axis ? ", " : "", buffer->shape[axis]);
        fprintf(stream, "]");
    } else if (value.tag == CANELA_BUFFER || value.tag == CANELA_POINTER) {
        fprintf(stream, " %p", value.as.pointer);
    } else if (canela_load_float(value.tag, &value.as, &real) == CANELA_OK) {
        fprintf(stream, " %.*g", value.tag == CANELA_FLOAT64 ? 17 : 9, real);
    } else if (name && (value.tag & 255) == (CANELA_INT8 & 255)) {
        fprintf(stream, " %" PRId64, (int64_t)(value.as.uint64 << unused_bits) >> unused_bits);
    } else if (name) {
        fprintf(stream, " %" PRIu64, value.as.uint64 << unused_bits >> unused_bits);
    }
}

/* One line for each value. */
static inline void canela_values_print(FILE *stream, const canela_value *values, int32_t count) {
    for (int32_t index = 0; index < count; index++) {
        fprintf(stream, "%" PRId32 ": ", index);
        canela_value_print(stream, values[index]);
        fputc('\n', stream);
    }
}

/* As printf, but a whole line to standard error. */
static inline void canela_print_debug(const char *format, ...) {
    va_list rest;
    va_start(rest, format);
    vfprintf(stderr, format, rest);
    va_end(rest);
    fputc('\n', stderr);
}

/* ---- Threads ---- */

typedef void canela_task(int32_t task, int32_t tasks, void *data);

/* Calls `callback` once for each task, and returns when all are done; 0 tasks means one for each
 * thread. Tasks may run one after another, so none may wait for another. */
void canela_parallel_launch(canela_task *callback, void *data, int32_t tasks);

/* The most threads that a launch uses, the caller's included. 0 restores the default, which is
 * CANELA_NUM_THREADS or else the processors that affinity and the cgroup's quota allow. */
void canela_set_threads(int32_t count);
int32_t canela_get_threads(void);

/* ---- Programs ---- */

/* What a host lends to one call, and what it learns of a failure. Any callback may be NULL. */
typedef struct canela_context {
    /* Replaces canela_parallel_launch. */
    void (*parallel_launch)(canela_task *callback, void *data, int32_t tasks);
    /* Called before each stretch of work. Nonzero interrupts the run. */
    int32_t (*on_busy)(struct canela_context *context);
    /* Called when check number `position` fails. Nonzero makes even a warning end the run. */
    int32_t (*on_failure)(struct canela_context *context, const int64_t *details, int64_t count);
    const char *message; /* Why the call failed, or NULL. Never free it. */
    int64_t position;    /* Which value did not fit or which check failed, or -1. */
} canela_context;

/* The table that the compiler makes of a program. A host only passes it on. */
typedef struct canela_program {
    const int64_t *code;
    int64_t cleanup;
    int64_t value_count;
    const int64_t *initial_registers;
    int64_t register_count;
    int64_t argument_count;
} canela_program;

/* The packed entry. The values are the inputs and then the outputs; `context` may be NULL.
 *
 * An input is a buffer or, if it has no dimensions and is not written, also a scalar of its type.
 * An output is a buffer of the right type and number of dimensions. If it has data, they are
 * written in place. If not, it is given its shape, and data that canela_buffer_free releases.
 *
 * An export keeps this symbol to itself, and offers it, with its own program, as NAME_run_packed. */
int32_t canela_run(const canela_program *program, const canela_value *values, int32_t count,
                   canela_context *context);

#ifdef __cplusplus
}
#endif

/* CANELA_TAG_OF(type) is the tag of a C type, and CANELA_VALUE(x) tags x by its type. */
#ifdef __cplusplus
template <typename Type> struct canela_type;
#define CANELA_SPECIALISE(name, type, known)                                                  \
    template <> struct canela_type<type> {                                                    \
        static constexpr canela_tag tag = known;                                              \
        static canela_value value(type content) { return canela_value_from_##name(content); } \
    };
CANELA_VALUE_TYPES(CANELA_SPECIALISE)
#undef CANELA_SPECIALISE
template <typename Type> canela_value canela_value_from(Type content) {
    return canela_type<Type>::value(content);
}
#define CANELA_TAG_OF(type) (canela_type<type>::tag)
#define CANELA_VALUE(x) canela_value_from(x)
#else
#define CANELA_CHOOSE_TAG(name, type, known) , type: known
#define CANELA_CHOOSE_CONVERSION(name, type, known) , type: canela_value_from_##name
#define CANELA_TAG_OF(type) _Generic(*(type *)0 CANELA_VALUE_TYPES(CANELA_CHOOSE_TAG))
#define CANELA_VALUE(x) _Generic((x) CANELA_VALUE_TYPES(CANELA_CHOOSE_CONVERSION))(x)
#endif

#endif
