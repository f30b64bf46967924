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
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel is for little-endian machines. Others use NumPy."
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

/* FIRST, MID and LAST stay 0, 1 and 2, and anything else becomes 3. */
VECTORISED static void narrow(const Array *array, Index first, Index count,
                              uint8_t *restrict types) {
#define VISIT types[i] = (uint8_t)(x == 0 || x == 1 || x == 2 ? x : 3)
    VISIT_EACH_ROW(array, 0)
#undef VISIT
}

VECTORISED static void as_bits(const uint8_t *restrict next, Index count, uint8_t *restrict types) {
    for (Index i = 0; i < count; i++) {
        const uint8_t from = types[i], to = next[i];
        types[i] = (uint8_t)((from == 0 ? FROM_FIRST : 0) | (from == 2 ? FROM_LAST : 0) |
                             (to == 0 ? TO_FIRST : 0) | (to == 2 ? TO_LAST : 0) |
                             ((from == 3) | (to == 3) ? NO_STEP_TYPE : 0));
    }
}

VECTORISED static void replace(const Array *given, Index first, Index count,
                               const double *restrict others, Index step,
                               double *restrict amounts) {
#define VISIT                                                     \
    const double amount = amounts[i], other = others[i * step];   \
    amounts[i] = x != 0 ? amount : other
    if (step == 0) { /* Knowing that, the compiler vectorises this copy of the loop. */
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
    uint8_t next[4096];
    for (Index done = 0, size = sizeof(next); done < count; done += size) {
        if (size > count - done) size = count - done;
        narrow(&rows->step_type, first + done, size, types + done);
        narrow(&rows->next_step_type, first + done, size, next);
        as_bits(next, size, types + done);
    }
}

bool has_doubtful_row(const uint8_t *types, Index count) {
    uint8_t found = 0;
    for (Index i = 0; i < count; i++)
        found |= (types[i] & NO_STEP_TYPE) | ((types[i] & (FROM_LAST | TO_FIRST)) == FROM_LAST);
    return found;
}

uint64_t unusual_rows(const uint8_t *types, Index count) {
    const uint64_t ones = 0x0101010101010101;
    uint64_t bits = 0;
    Index i = 0;
    for (; i + 8 <= count; i += 8) {
        uint64_t eight;
        memcpy(&eight, types + i, 8);
        /* The sum makes a 1 of each byte that is not 0, and the product gathers those. */
        bits |= ((eight + 127 * ones) >> 7 & ones) * 0x0102040810204080 >> 56 << i;
    }
    for (; i < count; i++) bits |= (uint64_t)(types[i] != 0) << i;
    return bits;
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
