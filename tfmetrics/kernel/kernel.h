/* The episode rules of docs/episodes.md over plain memory. tfmetrics/core has the same rules in
 * array operations, and names each thing as this file does. */

#ifndef TFMETRICS_KERNEL_H
#define TFMETRICS_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The total of an episode whose start was not seen. Adding a finite amount does not change it. */
#define UNKNOWN 1.7e308

typedef ptrdiff_t Index;

/* --- What comes in ------------------------------------------------------------------------- */

#define FOR_EACH_DTYPE(X) \
    X(INT8, int8_t)       \
    X(INT16, int16_t)     \
    X(INT32, int32_t)     \
    X(INT64, int64_t)     \
    X(UINT8, uint8_t)     \
    X(UINT16, uint16_t)   \
    X(UINT32, uint32_t)   \
    X(UINT64, uint64_t)   \
    X(FLOAT32, float)     \
    X(FLOAT64, double)

#define AS_ENUMERATOR(name, type) DTYPE_##name,
typedef enum { FOR_EACH_DTYPE(AS_ENUMERATOR) } Dtype;

/* A caller's [rows] or [rows, components] array, with strides in bytes. It may be unaligned. */
typedef struct {
    const char *data; /* NULL if there is none. */
    Dtype dtype;
    Index stride, component_stride;
} Array;

typedef struct {
    Array values, given; /* Without `given`, every row has a value. */
} Source;

/* Rows in order of time, and then of environment. */
typedef struct {
    Array step_type, next_step_type;
    const Source *sources; /* The first is the reward, which may be missing if no track has it. */
    Index num_steps, width;
} Rows;

enum { REWARD };

/* A row's two step types as bits. The usual row, from MID to MID, has none. */
enum { FROM_FIRST = 1, FROM_LAST = 2, TO_FIRST = 4, TO_LAST = 8, NO_STEP_TYPE = 16 };

/* --- What is kept -------------------------------------------------------------------------- */

typedef enum { LIVES, GAMES, EVERY_ROW } Rule;
typedef enum { FOLD_SUM, FOLD_MAX, FOLD_MIN, FOLD_LAST, FOLD_COUNT } Fold;
typedef enum { KEEP_COUNT, KEEP_WINDOW, KEEP_MOMENTS, KEEP_LATEST, KEEP_TALLY } Keep;
enum { STEPS, EPISODES, FIRSTS, PAID_BOUNDARIES, PAID_STEPS, BAD_TYPES, NUM_COUNTS };
enum { ALL_LASTS = NUM_COUNTS, ALL_BOUNDARIES, NUM_COUNTS_FOR_GAMES };
enum { NUM_POWERS = 1024 };

/* A total that is carried for each environment. */
typedef struct Track {
    Rule rule;
    Fold fold;
    Index source; /* -1 stands for every step. */
    Index components;
    double *totals;              /* [width, components] */
    const struct Track *lengths; /* If there is one, the k-th step is weighted by gamma ** k. */
    double gamma, powers[NUM_POWERS];
} Track;

/* Where values go: those of each episode that ends, or else those of each step. */
typedef struct {
    Keep keep;
    Rule rule;
    bool of_episodes;
    Index source;         /* Of a step's value. */
    const Track **tracks; /* Of an episode's value, side by side. */
    Index num_tracks;
    const Track *given; /* If there is one, an episode in which it counted nothing has no value. */
    bool is_mean;       /* Whether the value is divided by that count. */
    const Track *label; /* 1 + the episode's group, */
    const int64_t *labels; /* or the group of each environment. The last group is for strays. */
    Index size, components, groups;
    int64_t *counts; /* [groups] */
    double
        *values; /* A window's [size, groups, components], moments' [4, ...], a tally's [size]. */
    int64_t *clock; /* Of a window: how many steps were wider than it. */
} Sink;

/* Some of the environments, in order. */
typedef struct {
    Index *envs, count;
} List;

/* The kinds of row that are not from MID to MID. One row may be of several. */
enum { STARTS, BOUNDARIES, RESETS, LASTS, NUM_LISTS };

/* Memory for one call. Each array but `types` has room for one more than a step's rows. */
typedef struct {
    uint8_t *types; /* Of all the rows. */
    List lists[NUM_LISTS];
    double *amounts;
    uint64_t *offers;
    double *item; /* For the most components that a sink has. */
} Scratch;

typedef struct {
    Rule rule;         /* For `counts`. */
    bool refuses_paid; /* Whether a row from LAST to MID or LAST must have no reward. */
    int64_t *counts;   /* [NUM_COUNTS], or [NUM_COUNTS_FOR_GAMES] */
    Track *tracks;
    Sink *sinks;
    Index num_tracks, num_sinks;
    Scratch scratch;
} Plan;

/* --- rules.c ------------------------------------------------------------------------------- */

/* Whether the rows keep the rules. It changes only the scratch. */
bool check_rows(const Plan *plan, const Rows *rows);

/* The number of episodes that rows which have just passed check_rows would end. */
Index count_ends(const Plan *plan, const Rows *rows);

/* Applies rows that have just passed check_rows. If there is a `tape`, each episode is written to
 * it: the steps so far, the environment, and the total of each track. */
void apply_rows(Plan *plan, const Rows *rows, char *tape);

/* --- accumulators.c ------------------------------------------------------------------------ */

/* An offer has its group in the high half, and its environment in the low one. */
#define OFFER(group, environment) ((uint64_t)(group) << 32 | (uint64_t)(environment))

/* Adds the scratch's first `count` offers, of the step that begins at `first_row`. */
void accumulate(const Sink *sink, const Rows *rows, Index first_row, Scratch *scratch, Index count);

/* --- dense.c: passes over `count` rows from `first` on -------------------------------------- */

double read_number(const Array *array, Index row, Index component);
void read_numbers(const Array *array, Index first, Index count, Index component, double *numbers);
void read_types(const Rows *rows, Index first, Index count, uint8_t *types);

/* Whether any row has no step type, or goes from LAST to MID or LAST. */
bool has_doubtful_row(const uint8_t *types, Index count);

/* A bit for each of up to 64 rows, set for those that are not from MID to MID. */
uint64_t unusual_rows(const uint8_t *types, Index count);

/* Where a row gave nothing, its amount becomes one that leaves its total as it is. */
void leave_out(const Array *given, Index first, Index count, Fold fold, const double *totals,
               Index stride, double *amounts);
void fold_amounts(Fold fold, const double *amounts, Index count, double *totals, Index stride);
void fill(double value, Index count, double *numbers);

/* The total of no amounts. */
double empty_total(Fold fold);

#endif
