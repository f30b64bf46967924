/* What a metric remembers of the values that it is offered. */

#include <math.h>
#include <stdlib.h>

#include "kernel.h"

/* The offers of one step. */
typedef struct {
    const Sink *sink;
    const Rows *rows;
    Index first_row;
} Step;

static Index group_in(uint64_t offer) {
    return (Index)(offer >> 32);
}

/* Counts come from checkpoints and from users, so they may be anything. */
static void add_to(int64_t *count, Index amount) {
    *count = (int64_t)((uint64_t)*count + (uint64_t)amount);
}

static void read_item(const Step *step, uint64_t offer, double *item) {
    const Sink *sink = step->sink;
    const Index env = (Index)(offer & UINT32_MAX);
    if (!sink->of_episodes) {
        const Array *values = &step->rows->sources[sink->source].values;
        for (Index component = 0; component < sink->components; component++)
            item[component] = read_number(values, step->first_row + env, component);
        return;
    }
    for (Index i = 0; i < sink->num_tracks; i++) {
        const Track *track = sink->tracks[i];
        for (Index component = 0; component < track->components; component++) {
            const double total = track->totals[env * track->components + component];
            *item++ = sink->is_mean ? total / sink->given->totals[env] : total;
        }
    }
}

/* --- Windows ------------------------------------------------------------------------------- */

/* These two are those of core/sampling.py, which explains them. */
static uint64_t scrambled(uint64_t number) {
    const uint64_t prime = 2147483647, shifted = (number + 1234567) % prime;
    return shifted * shifted % prime * 48271 % prime;
}

static uint64_t sampled_rank(uint64_t place, uint64_t count, uint64_t size, uint64_t clock) {
    const uint64_t drift = (count - size) * (place * 1024 + scrambled(place) % 1024) / 2048;
    return (place * count + (scrambled(clock) + count - drift % count) % count) / size;
}

/* Adds offers of one group: all of them, or a sample of as many as the window holds. */
static void push(const Step *step, const uint64_t *offers, Index count) {
    const Sink *sink = step->sink;
    const Index group = group_in(offers[0]), kept = count < sink->size ? count : sink->size;
    const uint64_t size = (uint64_t)sink->size;
    Index slot = (Index)(((uint64_t)sink->counts[group] + (uint64_t)(count - kept)) % size);
    for (Index place = 0; place < kept; place++) {
        uint64_t rank = (uint64_t)place;
        if (count > kept) rank = sampled_rank(rank, (uint64_t)count, size, (uint64_t)*sink->clock);
        read_item(step, offers[rank],
                  sink->values + (slot * sink->groups + group) * sink->components);
        slot = slot + 1 < sink->size ? slot + 1 : 0;
    }
    add_to(&sink->counts[group], count);
}

static int compare_offers(const void *first, const void *second) {
    const uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

static void add_to_window(const Step *step, uint64_t *offers, Index count) {
    const Sink *sink = step->sink;
    /* Only a group that may overflow needs its offers side by side. */
    if (sink->groups > 1 && count > sink->size)
        qsort(offers, (size_t)count, sizeof(*offers), compare_offers);
    for (Index start = 0, stop = 0; start < count; start = stop) {
        while (stop < count && group_in(offers[stop]) == group_in(offers[start])) stop++;
        push(step, offers + start, stop - start);
    }
    add_to(sink->clock, step->rows->width > sink->size);
}

/* --- Moments and tallies ------------------------------------------------------------------- */

static bool is_known(const Sink *sink, const double *item) {
    for (Index component = 0; component < sink->components; component++)
        if (sink->of_episodes && fabs(item[component]) == UNKNOWN) return false;
    return true;
}

/* Welford's update, since a sum of squares would lose the variance to cancellation. */
static void add_to_moments(const Sink *sink, Index group, const double *item) {
    const Index stride = sink->groups * sink->components;
    const double before = (double)sink->counts[group];
    for (Index component = 0; component < sink->components; component++) {
        double *sum = sink->values + group * sink->components + component;
        double *deviations = sum + stride, *low = sum + 2 * stride, *high = sum + 3 * stride;
        const double x = item[component];
        if (before == 0) *sum = *deviations = 0, *low = *high = x;
        const double shift = x - (before == 0 ? x : *sum / before);
        *sum += x;
        *deviations += isfinite(x) ? shift * shift * before / (before + 1) : NAN;
        if (x < *low || isnan(x)) *low = x;
        if (x > *high || isnan(x)) *high = x;
    }
    add_to(&sink->counts[group], 1);
}

static void add_to_tally(const Sink *sink, double value) {
    if (value >= 0 && value < (double)sink->size) sink->values[(Index)value] += 1;
    add_to(sink->counts, 1);
}

void accumulate(const Sink *sink, const Rows *rows, Index first_row, Scratch *scratch,
                Index count) {
    const Step step = {sink, rows, first_row};
    if (sink->keep == KEEP_COUNT) {
        add_to(sink->counts, count);
    } else if (sink->keep == KEEP_WINDOW) {
        add_to_window(&step, scratch->offers, count);
    } else {
        if (sink->keep == KEEP_LATEST) {
            *sink->counts = 0;
            fill(0, 4 * sink->components, sink->values);
        }
        for (Index i = 0; i < count; i++) {
            read_item(&step, scratch->offers[i], scratch->item);
            if (sink->keep == KEEP_TALLY) add_to_tally(sink, *scratch->item);
            else if (is_known(sink, scratch->item))
                add_to_moments(sink, group_in(scratch->offers[i]), scratch->item);
        }
    }
}
