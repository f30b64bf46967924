/* Which rows are steps, which end an episode, and what they do to the episodes in progress.
 *
 * Nearly every row goes from MID to MID. So each total takes dense passes over all environments,
 * and only the short list of the other rows is looked at one by one. */

#include <math.h>
#include <string.h>

#include "kernel.h"

static bool is_reset(uint8_t row) {
    return (row & FROM_LAST) && (row & TO_FIRST);
}

static bool is_step(Rule rule, uint8_t row) {
    return rule == EVERY_ROW || (rule == GAMES ? !is_reset(row) : !(row & FROM_LAST));
}

static bool is_end(Rule rule, uint8_t row) {
    return rule == GAMES ? is_reset(row) : !(row & FROM_LAST) && (row & TO_LAST);
}

static bool is_paid_boundary(const Rows *rows, Index index, uint8_t row) {
    const Array *reward = &rows->sources[REWARD].values;
    return (row & FROM_LAST) && reward->data && read_number(reward, index, 0) != 0;
}

/* Reads the types of a step's rows, and lists the unusual ones. */
static void look_at_step(const Rows *rows, Index first, Scratch *scratch) {
    const Index width = rows->width;
    const uint8_t *types = scratch->types;
    Index count = 0;
    read_types(rows, first, width, scratch->types);
    for (Index start = 0; start < width; start += 8) {
        uint64_t eight = 1;
        if (start + 8 <= width) memcpy(&eight, types + start, 8);
        if (!eight) continue;
        for (Index env = start; env < start + 8 && env < width; env++) {
            scratch->unusual[count] = env;
            count += types[env] != 0;
        }
    }
    scratch->num_unusual = count;
}

#define FOR_EACH_UNUSUAL(env, scratch) \
    for (Index i_ = 0, env; i_ < (scratch)->num_unusual && (env = (scratch)->unusual[i_], 1); i_++)

Index check_rows(Plan *plan, const Rows *rows) {
    Scratch *scratch = &plan->scratch;
    Index num_ends = 0;
    /* Backwards, which leaves the first step in the scratch for apply_rows. */
    for (Index step = rows->num_steps - 1; step >= 0; step--) {
        const Index first = step * rows->width;
        look_at_step(rows, first, scratch);
        FOR_EACH_UNUSUAL(env, scratch) {
            const uint8_t row = scratch->types[env];
            if (row & NO_STEP_TYPE) return -1;
            if (plan->refuses_paid && !is_reset(row) && is_paid_boundary(rows, first + env, row))
                return -1;
            num_ends += is_end(plan->rule, row);
        }
    }
    return num_ends;
}

static Index count_steps(Rule rule, Index width, const Scratch *scratch) {
    FOR_EACH_UNUSUAL(env, scratch) width -= !is_step(rule, scratch->types[env]);
    return width;
}

static void count_rows(const Plan *plan, const Rows *rows, Index first) {
    plan->counts[STEPS] += count_steps(plan->rule, rows->width, &plan->scratch);
    FOR_EACH_UNUSUAL(env, &plan->scratch) {
        const uint8_t row = plan->scratch.types[env];
        const bool is_paid = is_paid_boundary(rows, first + env, row);
        plan->counts[EPISODES] += is_end(plan->rule, row);
        plan->counts[FIRSTS] += row & FROM_FIRST;
        plan->counts[PAID_BOUNDARIES] += is_paid;
        plan->counts[PAID_STEPS] += is_paid && !is_reset(row);
    }
}

static void start_afresh(const Track *track, Index env) {
    fill(empty_total(track->fold), track->components, track->totals + env * track->components);
}

/* The lengths include this step already. */
static void discount(const Track *track, Index width, double *amounts) {
    for (Index env = 0; env < width; env++) {
        const double length = track->lengths->totals[env], k = length > 1 ? length - 1 : 0;
        amounts[env] *= k < NUM_POWERS ? track->powers[(Index)k] : pow(track->gamma, k);
    }
}

static void advance(const Track *track, const Rows *rows, Index first, const Scratch *scratch) {
    const Index width = rows->width, stride = track->components;
    const Source *source = track->source < 0 ? NULL : &rows->sources[track->source];
    double *amounts = scratch->amounts;

    FOR_EACH_UNUSUAL(env, scratch) {
        if (scratch->types[env] & FROM_FIRST) start_afresh(track, env);
    }
    for (Index component = 0; component < track->components; component++) {
        double *totals = track->totals + component;
        if (track->fold == FOLD_COUNT) fill(1, width, amounts);
        else read_numbers(&source->values, first, width, component, amounts);
        if (track->lengths) discount(track, width, amounts);
        if (source && source->given.data)
            leave_out(&source->given, first, width, track->fold, totals, stride, amounts);
        FOR_EACH_UNUSUAL(env, scratch) {
            if (!is_step(track->rule, scratch->types[env]))
                amounts[env] = idle_amount(track->fold, totals[env * stride]);
        }
        fold_amounts(track->fold, amounts, width, totals, stride);
    }
}

static bool has_value(const Sink *sink, Index env) {
    if (!sink->given) return true;
    return sink->given->totals[env] > 0 && fabs(sink->tracks[0]->totals[env]) != UNKNOWN;
}

static Index group_of(const Sink *sink, Index env) {
    if (!sink->label && !sink->labels) return 0;
    const double group = sink->label ? sink->label->totals[env] - 1 : (double)sink->labels[env];
    const Index strays = sink->groups - 1;
    return group >= 0 && group < (double)strays && group == floor(group) ? (Index)group : strays;
}

static void offer(const Sink *sink, const Rows *rows, Index first, Scratch *scratch) {
    Index count = 0;
    if (sink->of_episodes) {
        FOR_EACH_UNUSUAL(env, scratch) {
            if (is_end(sink->rule, scratch->types[env]) && has_value(sink, env))
                scratch->offers[count++] = OFFER(group_of(sink, env), env);
        }
    } else if (sink->keep == KEEP_COUNT) {
        count = count_steps(sink->rule, rows->width, scratch);
    } else {
        for (Index env = 0; env < rows->width; env++) {
            scratch->offers[count] = OFFER(0, env);
            count += is_step(sink->rule, scratch->types[env]);
        }
    }
    accumulate(sink, rows, first, scratch, count);
}

static char *write_number(char *tape, double number) {
    memcpy(tape, &number, sizeof(number));
    return tape + sizeof(number);
}

static char *write_episodes(const Plan *plan, char *tape) {
    FOR_EACH_UNUSUAL(env, &plan->scratch) {
        if (!is_end(plan->rule, plan->scratch.types[env])) continue;
        tape = write_number(tape, (double)plan->counts[STEPS]);
        tape = write_number(tape, (double)env);
        for (const Track *track = plan->tracks; track < plan->tracks + plan->num_tracks; track++)
            tape = write_number(tape, track->totals[env * track->components]);
    }
    return tape;
}

void apply_rows(Plan *plan, const Rows *rows, char *tape) {
    Scratch *scratch = &plan->scratch;
    for (Index step = 0; step < rows->num_steps; step++) {
        const Index first = step * rows->width;
        if (step > 0) look_at_step(rows, first, scratch);
        count_rows(plan, rows, first);
        for (Index i = 0; i < plan->num_tracks; i++) advance(&plan->tracks[i], rows, first, scratch);
        for (Index i = 0; i < plan->num_sinks; i++) offer(&plan->sinks[i], rows, first, scratch);
        if (tape) tape = write_episodes(plan, tape);
        for (const Track *track = plan->tracks; track < plan->tracks + plan->num_tracks; track++) {
            FOR_EACH_UNUSUAL(env, scratch) {
                if (is_end(track->rule, scratch->types[env])) start_afresh(track, env);
            }
        }
    }
}
