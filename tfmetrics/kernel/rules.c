/* Which rows are steps, which end an episode, and what they do to the episodes in progress.
 *
 * Nearly every row goes from MID to MID. So each total takes dense passes over all environments,
 * and only short lists of the other rows are looked at one by one. */

#include <math.h>
#include <string.h>

#include "kernel.h"

#define FOR_EACH(env, list) \
    for (Index i_ = 0, n_ = (list).count, env; i_ < n_ && (env = (list).envs[i_], true); i_++)

static bool is_reset(uint8_t row) {
    return (row & (FROM_LAST | TO_FIRST)) == (FROM_LAST | TO_FIRST);
}

static bool is_last(uint8_t row) {
    return (row & (FROM_LAST | TO_LAST)) == TO_LAST;
}

/* A life is the rows between boundaries, and its last row ends it. A game goes on across
 * boundaries, until one resets the environment. */
static List no_steps(Rule rule, const Scratch *scratch) {
    return rule == EVERY_ROW ? (List){NULL, 0}
                             : scratch->lists[rule == GAMES ? RESETS : BOUNDARIES];
}

static List ends(Rule rule, const Scratch *scratch) {
    return scratch->lists[rule == GAMES ? RESETS : LASTS];
}

static bool is_paid(const Rows *rows, Index row) {
    const Array *reward = &rows->sources[REWARD].values;
    return reward->data && read_number(reward, row, 0) != 0;
}

bool check_rows(const Plan *plan, const Rows *rows) {
    const Index count = rows->num_steps * rows->width;
    uint8_t *types = plan->scratch.types;
    read_types(rows, 0, count, types);
    if (!has_doubtful_row(types, count)) return true;
    for (Index row = 0; row < count; row++) {
        const bool goes_on_from_last = (types[row] & FROM_LAST) && !is_reset(types[row]);
        if (types[row] & NO_STEP_TYPE) return false;
        if (plan->refuses_paid && goes_on_from_last && is_paid(rows, row)) return false;
    }
    return true;
}

Index count_ends(const Plan *plan, const Rows *rows) {
    const uint8_t *types = plan->scratch.types;
    Index count = 0;
    for (Index row = 0; row < rows->num_steps * rows->width; row++)
        count += plan->rule == GAMES ? is_reset(types[row]) : is_last(types[row]);
    return count;
}

static Index lowest_bit(uint64_t bits) {
#ifdef __GNUC__
    return __builtin_ctzll(bits);
#else
    return ilogb((double)(bits & (~bits + 1)));
#endif
}

/* It always writes, since a branch on the kind of row would often be mispredicted. */
static void append_if(bool condition, List *list, Index env) {
    list->envs[list->count] = env;
    list->count += condition;
}

static void list_unusual_rows(const uint8_t *types, Index width, Scratch *scratch) {
    List lists[NUM_LISTS];
    for (int kind = 0; kind < NUM_LISTS; kind++) lists[kind] = (List){scratch->lists[kind].envs, 0};
    for (Index start = 0; start < width; start += 64) {
        const Index size = width - start < 64 ? width - start : 64;
        for (uint64_t bits = unusual_rows(types + start, size); bits; bits &= bits - 1) {
            const Index env = start + lowest_bit(bits);
            const uint8_t row = types[env];
            append_if(row & FROM_FIRST, &lists[STARTS], env);
            append_if(row & FROM_LAST, &lists[BOUNDARIES], env);
            append_if(is_reset(row), &lists[RESETS], env);
            append_if(is_last(row), &lists[LASTS], env);
        }
    }
    memcpy(scratch->lists, lists, sizeof(lists));
}

static void count_rows(const Plan *plan, const Rows *rows, Index first) {
    const Scratch *scratch = &plan->scratch;
    plan->counts[STEPS] += rows->width - no_steps(plan->rule, scratch).count;
    plan->counts[EPISODES] += ends(plan->rule, scratch).count;
    plan->counts[FIRSTS] += scratch->lists[STARTS].count;
    if (plan->rule == GAMES) {
        plan->counts[ALL_LASTS] += scratch->lists[LASTS].count;
        plan->counts[ALL_BOUNDARIES] += scratch->lists[BOUNDARIES].count;
    }
    FOR_EACH(env, scratch->lists[BOUNDARIES]) {
        if (!is_paid(rows, first + env)) continue;
        plan->counts[PAID_BOUNDARIES]++;
        plan->counts[PAID_STEPS] += !is_reset(scratch->types[first + env]);
    }
}

static void start_afresh(const Track *track, List list) {
    const double empty = empty_total(track->fold);
    for (Index component = 0; component < track->components; component++)
        FOR_EACH(env, list) track->totals[env * track->components + component] = empty;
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
    const double empty = empty_total(track->fold);
    double *amounts = scratch->amounts;

    start_afresh(track, scratch->lists[STARTS]);
    for (Index component = 0; component < track->components; component++) {
        double *totals = track->totals + component;
        if (track->fold == FOLD_COUNT) fill(1, width, amounts);
        else read_numbers(&source->values, first, width, component, amounts);
        if (track->lengths) discount(track, width, amounts);
        if (source && source->given.data)
            leave_out(&source->given, first, width, track->fold, totals, stride, amounts);
        FOR_EACH(env, no_steps(track->rule, scratch))
            amounts[env] = track->fold == FOLD_LAST ? totals[env * stride] : empty;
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
    const List ended = ends(sink->rule, scratch), skipped = no_steps(sink->rule, scratch);
    Index count = 0;
    if (sink->keep == KEEP_COUNT) {
        count = sink->of_episodes ? ended.count : rows->width - skipped.count;
    } else if (sink->of_episodes) {
        FOR_EACH(env, ended) {
            if (has_value(sink, env)) scratch->offers[count++] = OFFER(group_of(sink, env), env);
        }
    } else {
        for (Index env = 0, next = 0; env < rows->width; env++) {
            if (next < skipped.count && skipped.envs[next] == env) next++;
            else scratch->offers[count++] = OFFER(0, env);
        }
    }
    accumulate(sink, rows, first, scratch, count);
}

static char *write_number(char *tape, double number) {
    memcpy(tape, &number, sizeof(number));
    return tape + sizeof(number);
}

static char *write_episodes(const Plan *plan, char *tape) {
    FOR_EACH(env, ends(plan->rule, &plan->scratch)) {
        tape = write_number(tape, (double)plan->counts[STEPS]);
        tape = write_number(tape, (double)env);
        for (const Track *track = plan->tracks; track < plan->tracks + plan->num_tracks; track++)
            tape = write_number(tape, track->totals[env * track->components]);
    }
    return tape;
}

void apply_rows(Plan *plan, const Rows *rows, char *tape) {
    Scratch *scratch = &plan->scratch;
    const Track *tracks = plan->tracks;
    for (Index step = 0; step < rows->num_steps; step++) {
        const Index first = step * rows->width;
        list_unusual_rows(scratch->types + first, rows->width, scratch);
        count_rows(plan, rows, first);
        for (Index i = 0; i < plan->num_tracks; i++) advance(&tracks[i], rows, first, scratch);
        for (Index i = 0; i < plan->num_sinks; i++) offer(&plan->sinks[i], rows, first, scratch);
        if (tape) tape = write_episodes(plan, tape);
        for (Index i = 0; i < plan->num_tracks; i++)
            start_afresh(&tracks[i], ends(tracks[i].rule, scratch));
    }
}
