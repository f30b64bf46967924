/* The kernel as the Python module `native`; native.pyi describes its two functions. Everything that
 * the kernel takes on trust, such as the sizes of arrays, is checked here. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <string.h>

#include "kernel.h"

/* A plan, and what it holds of Python's. */
typedef struct {
    Plan plan;
    Index width;     /* That of the totals. */
    uint64_t *block; /* That of the scratch. */
    Index room;      /* Its length. */
    Index *shapes;   /* The number of components of each source. */
    Source *sources;
    Index num_sources;
    bool needs_reward, is_busy;
    Py_buffer *views; /* Of the state for good, and after those of the rows during a call. */
    Index num_views;
} Holder;

static bool require(bool condition, const char *what) {
    if (!condition && !PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "The kernel needs %s.", what);
    return condition;
}

static void *allocate(Index count, size_t size) {
    void *memory = PyMem_Calloc((size_t)count + 1, size);
    return memory ? memory : PyErr_NoMemory();
}

static void release_views(Holder *holder, Index keep) {
    while (holder->num_views > keep) PyBuffer_Release(&holder->views[--holder->num_views]);
}

static void free_holder(PyObject *capsule) {
    Holder *holder = PyCapsule_GetPointer(capsule, "plan");
    release_views(holder, 0);
    for (Index i = 0; i < holder->plan.num_sinks; i++)
        PyMem_Free((void *)holder->plan.sinks[i].tracks);
    void *memory[] = {
        holder->block,  holder->plan.scratch.item, holder->plan.tracks, holder->plan.sinks,
        holder->shapes, holder->sources,           holder->views,       holder};
    for (size_t i = 0; i < sizeof(memory) / sizeof(*memory); i++) PyMem_Free(memory[i]);
}

/* --- Making a plan ------------------------------------------------------------------------- */

/* The memory of an array of `count` numbers of 8 bytes, which stays put as long as the plan. */
static void *hold(Holder *holder, PyObject *array, Index count) {
    Py_buffer *view = &holder->views[holder->num_views];
    if (PyObject_GetBuffer(array, view, PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS) < 0) return NULL;
    holder->num_views++;
    const bool fits = view->itemsize == 8 && view->len / 8 == count && (size_t)view->buf % 8 == 0;
    return require(fits, "state of the stated size") ? view->buf : NULL;
}

/* Finds one of the tracks so far, or none for -1. */
static bool find_track(const Plan *plan, Index index, const Track **track) {
    if (!require(index >= -1 && index < plan->num_tracks, "an earlier track")) return false;
    *track = index < 0 ? NULL : &plan->tracks[index];
    return require(index < 0 || (*track)->components == 1, "a scalar track");
}

static bool add_track(Holder *holder, PyObject *description) {
    Track *track = &holder->plan.tracks[holder->plan.num_tracks];
    int rule, fold;
    Index lengths;
    PyObject *totals;
    if (!PyArg_ParseTuple(description, "iinndO", &rule, &fold, &track->source, &lengths,
                          &track->gamma, &totals))
        return false;
    track->rule = (Rule)rule, track->fold = (Fold)fold;
    const bool counts = track->fold == FOLD_COUNT;
    if (!require(track->source >= -counts && track->source < holder->num_sources, "a source") ||
        !find_track(&holder->plan, lengths, &track->lengths))
        return false;
    holder->needs_reward |= track->source == REWARD;
    track->components = counts ? 1 : holder->shapes[track->source];
    for (int k = 0; track->lengths && k < NUM_POWERS; k++) track->powers[k] = pow(track->gamma, k);
    holder->plan.num_tracks++;
    return (track->totals = hold(holder, totals, holder->width * track->components));
}

static bool find_values(Holder *holder, Sink *sink, PyObject *tracks) {
    if (sink->keep == KEEP_COUNT) return true;
    if (!sink->of_episodes) {
        if (!require(sink->source > REWARD && sink->source < holder->num_sources, "a source"))
            return false;
        sink->components = holder->shapes[sink->source];
        return true;
    }
    sink->num_tracks = PyList_Size(tracks);
    if (!(sink->tracks = allocate(sink->num_tracks, sizeof(Track *)))) return false;
    for (Index i = 0; i < sink->num_tracks; i++) {
        const Index index = PyLong_AsSsize_t(PyList_GetItem(tracks, i));
        if (!require(index >= 0 && index < holder->plan.num_tracks, "a track")) return false;
        sink->tracks[i] = &holder->plan.tracks[index];
        sink->components += sink->tracks[i]->components;
    }
    return true;
}

static bool add_sink(Holder *holder, PyObject *description) {
    Plan *plan = &holder->plan;
    Sink *sink = &plan->sinks[plan->num_sinks++];
    int keep, rule, of_episodes, is_mean;
    Index given, label;
    PyObject *tracks, *labels, *counts, *values = Py_None, *clock = Py_None;
    if (!PyArg_ParseTuple(description, "iipnO!npnOnnO|OO", &keep, &rule, &of_episodes,
                          &sink->source, &PyList_Type, &tracks, &given, &is_mean, &label, &labels,
                          &sink->size, &sink->groups, &counts, &values, &clock))
        return false;
    sink->keep = (Keep)keep, sink->rule = (Rule)rule;
    sink->of_episodes = of_episodes, sink->is_mean = is_mean;
    if (!find_values(holder, sink, tracks) || !find_track(plan, given, &sink->given) ||
        !find_track(plan, label, &sink->label) ||
        !require(sink->given ? sink->components == 1 && sink->tracks : !is_mean, "a count") ||
        !require(sink->size > 0 && sink->groups > 0 && sink->groups <= INT32_MAX, "a size") ||
        !(sink->counts = hold(holder, counts, sink->groups)))
        return false;
    if (labels != Py_None && !(require(plan->num_tracks, "a track") &&
                               (sink->labels = hold(holder, labels, holder->width))))
        return false;

    const Index items = sink->groups * sink->components;
    switch (sink->keep) {
        case KEEP_COUNT: return true;
        case KEEP_TALLY: return (sink->values = hold(holder, values, sink->size));
        case KEEP_MOMENTS:
        case KEEP_LATEST: return (sink->values = hold(holder, values, 4 * items));
        case KEEP_WINDOW:
            return (sink->values = hold(holder, values, sink->size * items)) &&
                   (sink->clock = hold(holder, clock, 1));
    }
    return require(false, "a known accumulator");
}

static bool fill_holder(Holder *holder, PyObject *arguments) {
    Plan *plan = &holder->plan;
    int rule, refuses_paid;
    PyObject *counts, *shapes, *tracks, *sinks;
    if (!PyArg_ParseTuple(arguments, "ipOnO!O!O!", &rule, &refuses_paid, &counts, &holder->width,
                          &PyList_Type, &shapes, &PyList_Type, &tracks, &PyList_Type, &sinks))
        return false;
    plan->rule = (Rule)rule, plan->refuses_paid = refuses_paid;
    holder->num_sources = 1 + PyList_Size(shapes);
    const Index num_tracks = PyList_Size(tracks), num_sinks = PyList_Size(sinks);
    const Index num_counts = rule == GAMES ? (Index)NUM_COUNTS_FOR_GAMES : (Index)NUM_COUNTS;
    const Index num_views = 4 + num_tracks + 4 * num_sinks + 2 * holder->num_sources;
    if (!(holder->views = allocate(num_views, sizeof(Py_buffer))) ||
        !(holder->shapes = allocate(holder->num_sources, sizeof(Index))) ||
        !(holder->sources = allocate(holder->num_sources, sizeof(Source))) ||
        !(plan->tracks = allocate(num_tracks, sizeof(Track))) ||
        !(plan->sinks = allocate(num_sinks, sizeof(Sink))) ||
        !(plan->counts = hold(holder, counts, num_counts)))
        return false;

    Index most_components = 0;
    holder->shapes[REWARD] = 1;
    for (Index i = 1; i < holder->num_sources; i++) {
        holder->shapes[i] = PyLong_AsSsize_t(PyList_GetItem(shapes, i - 1));
        if (!require(holder->shapes[i] >= 0, "a number of components")) return false;
    }
    for (Index i = 0; i < num_tracks; i++)
        if (!add_track(holder, PyList_GetItem(tracks, i))) return false;
    for (Index i = 0; i < num_sinks; i++) {
        if (!add_sink(holder, PyList_GetItem(sinks, i))) return false;
        if (plan->sinks[i].components > most_components)
            most_components = plan->sinks[i].components;
    }
    return (plan->scratch.item = allocate(most_components, sizeof(double)));
}

static PyObject *make_plan(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Holder *holder = allocate(0, sizeof(Holder));
    PyObject *capsule = holder ? PyCapsule_New(holder, "plan", free_holder) : NULL;
    if (!capsule) PyMem_Free(holder);
    else if (!fill_holder(holder, arguments)) Py_CLEAR(capsule);
    return capsule;
}

/* --- Applying rows ------------------------------------------------------------------------- */

static bool find_dtype(const Py_buffer *view, Dtype *dtype) {
    const char *code = view->format + (view->format[0] == '=' || view->format[0] == '@');
    const Index size = view->itemsize;
    const int doublings = size == 1 ? 0 : size == 2 ? 1 : size == 4 ? 2 : 3;
    if (!code[0] || code[1] || size != 1 << doublings) return false;
    if (code[0] == 'f' || code[0] == 'd') *dtype = size == 4 ? DTYPE_FLOAT32 : DTYPE_FLOAT64;
    else if (strchr("bhilq", code[0])) *dtype = (Dtype)(DTYPE_INT8 + doublings);
    else if (strchr("?BHILQ", code[0])) *dtype = (Dtype)(DTYPE_UINT8 + doublings);
    else return false;
    return true;
}

/* Whether the object is an array of `*num_rows` rows, or of any number for -1. A scalar is a row.
 */
static bool look_at(Holder *holder, PyObject *object, Index *num_rows, Index components,
                    Array *array) {
    Py_buffer *view = &holder->views[holder->num_views];
    if (PyBytes_Check(object)) return false; /* It is text, although its buffer is of numbers. */
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) < 0) return PyErr_Clear(), false;
    holder->num_views++;
    Index sizes[2] = {1, 1}, strides[2] = {0, 0};
    if (view->ndim > 2) return false;
    for (Index axis = view->ndim - 1, dense = view->itemsize; axis >= 0; dense *= sizes[axis--]) {
        sizes[axis] = view->shape[axis];
        strides[axis] = view->strides ? view->strides[axis] : dense;
    }
    if (*num_rows < 0) *num_rows = sizes[0];
    *array = (Array){view->buf, DTYPE_FLOAT64, strides[0], strides[1]};
    return sizes[0] == *num_rows && sizes[1] == components && find_dtype(view, &array->dtype);
}

static bool look_at_optional(Holder *holder, PyObject *object, Index *num_rows, Array *array) {
    array->data = NULL;
    return object == Py_None || look_at(holder, object, num_rows, 1, array);
}

static bool look_at_step_types(Holder *holder, PyObject *object, Index *num_rows, Array *array) {
    const Py_buffer *view = &holder->views[holder->num_views];
    return look_at(holder, object, num_rows, 1, array) && view->ndim < 2 &&
           !strchr(view->format, '?');
}

static bool look_at_rows(Holder *holder, PyObject *const *fields, Rows *rows) {
    Index count = -1;
    if (!look_at_step_types(holder, fields[0], &count, &rows->step_type) ||
        !look_at_step_types(holder, fields[1], &count, &rows->next_step_type) ||
        !look_at_optional(holder, fields[2], &count, &holder->sources[REWARD].values) ||
        (holder->needs_reward && fields[2] == Py_None) ||
        !require(PyList_Size(fields[3]) == holder->num_sources - 1, "each source"))
        return false;
    for (Index i = 1; i < holder->num_sources; i++) {
        PyObject *values, *given;
        Source *source = &holder->sources[i];
        if (!PyArg_ParseTuple(PyList_GetItem(fields[3], i - 1), "OO", &values, &given) ||
            !look_at(holder, values, &count, holder->shapes[i], &source->values) ||
            !look_at_optional(holder, given, &count, &source->given))
            return false;
    }
    const Index width = rows->width = PyLong_AsSsize_t(fields[4]);
    rows->sources = holder->sources;
    rows->num_steps = width > 0 ? count / width : 0;
    return require(width >= 0 && width <= INT32_MAX && rows->num_steps * width == count,
                   "whole steps") &&
           require(width == holder->width || !holder->plan.num_tracks, "the totals' batch size");
}

/* The scratch is one block, which only grows. */
static bool make_room(Holder *holder, const Rows *rows) {
    Scratch *scratch = &holder->plan.scratch;
    const Index each = rows->width + 1, size = (NUM_LISTS + 2) * each + rows->num_steps * each / 8;
    if (size > holder->room) {
        PyMem_Free(holder->block);
        holder->block = allocate(size, sizeof(*holder->block));
        holder->room = holder->block ? size : 0;
        if (!holder->block) return false;
    }
    scratch->offers = holder->block;
    scratch->amounts = (double *)(holder->block + each);
    for (Index i = 0; i < NUM_LISTS; i++)
        scratch->lists[i].envs = (Index *)(holder->block + (2 + i) * each);
    scratch->types = (uint8_t *)(holder->block + (NUM_LISTS + 2) * each);
    return true;
}

/* All that can fail comes before the first change. */
static bool check_and_apply(Holder *holder, PyObject *const *fields, PyObject *tape) {
    Rows rows;
    if (!look_at_rows(holder, fields, &rows) || !make_room(holder, &rows)) return false;
    if (!check_rows(&holder->plan, &rows)) return false;
    const Index num_ends = tape == Py_None ? 0 : count_ends(&holder->plan, &rows);
    char *tape_end = NULL;
    if (num_ends) {
        if (!require(PyByteArray_Check(tape), "a bytearray")) return false;
        const Index size = PyByteArray_Size(tape), row = (2 + holder->plan.num_tracks) * 8;
        if (PyByteArray_Resize(tape, size + num_ends * row) < 0) return false;
        tape_end = PyByteArray_AsString(tape) + size;
    }
    apply_rows(&holder->plan, &rows, tape_end);
    return true;
}

static PyObject *apply(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (!require(count == 7, "seven arguments")) return NULL;
    Holder *holder = PyCapsule_GetPointer(arguments[0], "plan");
    /* Looking at an array can run Python code, and so a signal handler or another thread. */
    if (!holder || !require(!holder->is_busy, "one call at a time")) return NULL;
    holder->is_busy = true;
    const Index num_held = holder->num_views;
    const bool is_applied = check_and_apply(holder, arguments + 2, arguments[1]);
    release_views(holder, num_held);
    holder->is_busy = false;
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_applied);
}

static PyMethodDef functions[] = {
    {"make_plan", make_plan, METH_VARARGS, NULL},
    {"apply", (PyCFunction)(void (*)(void))apply, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void) {
    return PyModule_Create(&module);
}
