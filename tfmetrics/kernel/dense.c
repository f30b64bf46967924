/* Loops over every environment. None branches on data, so the compiler vectorises them. */

#include <math.h>
#include <string.h>

#include "kernel.h"

/* Such a function is compiled twice, and the loader picks the one that the CPU can run. Other
 * platforms get their baseline, such as NEON. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__has_attribute)
#if __has_attribute(target_clones)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#endif
#endif
#ifndef VECTORISED
#define VECTORISED
#endif

/* Runs `statement` for each row `i`, with its number in `x`. A constant stride vectorises. */
#define LOOP(type, stride, statement)                \
    for (Index i = 0; i < count; i++) {              \
        type x;                                      \
        memcpy(&x, data + i * (stride), sizeof(x));  \
        statement;                                   \
    }
#define CASE(name, type)                                                           \
    case DTYPE_##name:                                                             \
        if (stride == (Index)sizeof(type)) LOOP(type, (Index)sizeof(type), VISIT)  \
        else LOOP(type, stride, VISIT)                                             \
        break;
#define VISIT_EACH_ROW(array, component)                                                     \
    const Index stride = (array)->stride;                                                    \
    const char *data = (array)->data + first * stride + (component) * (array)->component_stride; \
    switch ((array)->dtype) { FOR_EACH_DTYPE(CASE) }

VECTORISED static void convert(const Array *array, Index first, Index count, Index component,
                               double *restrict numbers) {
#define VISIT numbers[i] = (double)x
    VISIT_EACH_ROW(array, component)
#undef VISIT
}

/* Adds the bit `of_first` for FIRST, which is 0, and the next bit for LAST, which is 2. */
VECTORISED static void add_bits(const Array *array, Index first, Index count, uint8_t of_first,
                                uint8_t *restrict types) {
    const uint8_t of_last = (uint8_t)(2 * of_first);
#define VISIT types[i] |= x == 0 ? of_first : x == 2 ? of_last : x == 1 ? 0 : (uint8_t)NO_STEP_TYPE
    VISIT_EACH_ROW(array, 0)
#undef VISIT
}

VECTORISED static void replace(const Array *given, Index first, Index count,
                               const double *restrict others, Index step,
                               double *restrict amounts) {
#define VISIT                                                     \
    const double amount = amounts[i], other = others[i * step];   \
    amounts[i] = x != 0 ? amount : other
    if (step == 0) {
        VISIT_EACH_ROW(given, 0)
    } else {
        VISIT_EACH_ROW(given, 0)
    }
#undef VISIT
}

VECTORISED static void combine(Fold fold, const double *restrict amounts, Index count,
                               double *restrict totals, Index stride) {
#define EACH_TOTAL(becomes)                                       \
    for (Index i = 0; i < count; i++) {                           \
        const double total = totals[i * stride], x = amounts[i];  \
        (void)total;                                              \
        totals[i * stride] = (becomes);                           \
    }                                                             \
    break;
    switch (fold) {
        case FOLD_SUM:
        case FOLD_COUNT: EACH_TOTAL(total + x)
        case FOLD_MAX: EACH_TOTAL((x > total) | (x != x) ? x : total)
        case FOLD_MIN: EACH_TOTAL((x < total) | (x != x) ? x : total)
        case FOLD_LAST: EACH_TOTAL(x)
    }
}

double read_number(const Array *array, Index row, Index component) {
    const char *data = array->data + row * array->stride + component * array->component_stride;
#define READ(name, type)              \
    case DTYPE_##name: {              \
        type x;                       \
        memcpy(&x, data, sizeof(x));  \
        return (double)x;             \
    }
    switch (array->dtype) { FOR_EACH_DTYPE(READ) }
    return NAN;
}

void read_numbers(const Array *array, Index first, Index count, Index component, double *numbers) {
    convert(array, first, count, component, numbers);
}

void read_types(const Rows *rows, Index first, Index count, uint8_t *types) {
    memset(types, 0, (size_t)count);
    add_bits(&rows->step_type, first, count, FROM_FIRST, types);
    add_bits(&rows->next_step_type, first, count, TO_FIRST, types);
}

void leave_out(const Array *given, Index first, Index count, Fold fold, const double *totals,
               Index stride, double *amounts) {
    const double empty = empty_total(fold);
    const bool is_last = fold == FOLD_LAST;
    replace(given, first, count, is_last ? totals : &empty, is_last ? stride : 0, amounts);
}

void fold_amounts(Fold fold, const double *amounts, Index count, double *totals, Index stride) {
    combine(fold, amounts, count, totals, stride);
}

void fill(double value, Index count, double *numbers) {
    for (Index i = 0; i < count; i++) numbers[i] = value;
}

double empty_total(Fold fold) {
    return fold == FOLD_MAX ? -INFINITY : fold == FOLD_MIN ? INFINITY : 0;
}

double idle_amount(Fold fold, double total) {
    return fold == FOLD_LAST ? total : empty_total(fold);
}
