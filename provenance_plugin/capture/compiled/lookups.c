/* A Redis command that reads one key. capture/lookups.py has the rest. */
#include "shared.h"

enum { MOST_WORDS = 3, LONGEST_WORD = 1000 };

static int are_short_texts(PyObject *const *words, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (!PyUnicode_CheckExact(words[i]) || !PyUnicode_IS_ASCII(words[i]) ||
            PyUnicode_GET_LENGTH(words[i]) > LONGEST_WORD)
            return 0;
    return 2 <= count && count <= MOST_WORDS;
}

static PyObject *tuple_of(PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(items[i]));
    return tuple;
}

static PyObject *dict_of(PyObject *keys, PyObject *const *values) {
    PyObject *dict = PyDict_New();
    for (Py_ssize_t i = 0; dict && keys && i < PyTuple_GET_SIZE(keys); i++)
        if (PyDict_SetItem(dict, PyTuple_GET_ITEM(keys, i), values[i]) < 0) Py_CLEAR(dict);
    return dict;
}

/* NULL, with no exception, until the adapter has noted the pool's server and its keys' encoding. */
static PyObject *endpoint_of(PyObject *capture, PyObject *adapter, PyObject *client) {
    OWNED pool = PyObject_GetAttr(client, names.connection_pool);
    OWNED place = pool ? PyObject_GetAttr(pool, names.provenance_place) : NULL;
    int is_utf8 = place && PyTuple_Check(place) && PyTuple_GET_SIZE(place) == 2 &&
                  PyTuple_GET_ITEM(place, 1) == Py_None;
    OWNED name = is_utf8 ? PyTuple_Pack(2, adapter, PyTuple_GET_ITEM(place, 0)) : NULL;
    PyErr_Clear();
    return name ? Py_XNewRef(PyDict_GetItem(SLOT(capture, Capture, endpoints), name)) : NULL;
}

typedef struct { PyObject *step, *seq, *kept; } Lookup;

static void drop_lookup(Lookup *lookup) {
    Py_XDECREF(lookup->step);
    Py_XDECREF(lookup->seq);
    Py_XDECREF(lookup->kept);
}

static Outcome journal_lookup(PyObject *capture, PyObject *adapter, PyObject *const *args,
                              Py_ssize_t count, Lookup *lookup) {
    Outcome outcome = live_step(capture, &lookup->step);
    if (outcome != DONE) return outcome;
    OWNED endpoint = endpoint_of(capture, adapter, args[0]);
    OWNED target = endpoint ? PyUnicode_AsASCIIString(args[2]) : NULL;
    if (!target) return endpoint ? FAILED : DECLINED;
    PyObject *recorder = SLOT(capture, Capture, recorder);
    long long seq;
    long bits = placed(recorder, lookup->step, READ);
    if (bits < 0) return FAILED;
    outcome = record_keyed(recorder, lookup->step, py.CALL_READ | bits, endpoint, target, 1, &seq);
    if (outcome != DONE) return outcome;
    if (!(lookup->seq = PyLong_FromLongLong(seq))) return FAILED;
    OWNED values = Py_NewRef(SLOT(capture, Capture, call_values));
    if (values == Py_None) return DONE;
    OWNED words = tuple_of(args + 1, count - 1);
    lookup->kept = words ? keep_lookup(values, lookup->step, lookup->seq, adapter, words) : NULL;
    return lookup->kept ? DONE : FAILED;
}

/* Takes a client and a command's words. Its state is the adapter, whether each command that reads
 * one key can miss, and the function that makes the call. */
HOOK(look_up) {
    Py_ssize_t given = PyVectorcall_NARGS(count);
    PyObject *const *state = PySequence_Fast_ITEMS(((Hook *)self)->state);
    if (PyList_GET_SIZE(py.RUNNING) != 1 || !are_short_texts(args + 1, given - 1))
        return PASS_TO(python);
    PyObject *can_miss = PyDict_GetItem(state[1], args[1]);
    if (!can_miss) return PASS_TO(python);

    OWNED capture = Py_NewRef(PyList_GET_ITEM(py.RUNNING, 0));
    PyObject *recorder = SLOT(capture, Capture, recorder);
    __attribute__((cleanup(drop_lookup))) Lookup lookup = {0};
    /* No batch of values may end between the journal's row and its own. */
    int locks = SLOT(capture, Capture, call_values) != Py_None;
    if (locks && lock(recorder) < 0) return NULL;
    Outcome outcome = journal_lookup(capture, state[0], args, given, &lookup);
    if (locks) outcome = unlock(recorder, outcome);
    if (outcome == DECLINED) return PASS_TO(python);
    if (outcome == FAILED) return absorb_fault(capture) < 0 ? NULL : PASS_TO(original);

    OWNED positional = tuple_of(args, given);
    OWNED named = positional ? dict_of(keywords, args + given) : NULL;
    PyObject *kept = lookup.kept ? lookup.kept : Py_None;
    OWNED begun = named ? PyTuple_Pack(5, capture, lookup.step, lookup.seq, kept, can_miss) : NULL;
    PyObject *making[] = {begun, ((Hook *)self)->original, positional, named};
    return begun ? PyObject_Vectorcall(state[2], making, Py_ARRAY_LENGTH(making), NULL) : NULL;
}

/* For a lookup that found a value. */
HOOK(end_lookup) {
    PyObject *const *lookup = PySequence_Fast_ITEMS(args[0]);
    if (args[1] == Py_None) return PASS_TO(python);
    PyObject *recorder = SLOT(lookup[0], Capture, recorder);
    OWNED one = PyLong_FromLong(1);
    Outcome outcome = record_return(recorder, lookup[1], py.RETURN, one, lookup[2]);
    if (outcome == DECLINED) return PASS_TO(python);
    OWNED values = Py_NewRef(SLOT(lookup[0], Capture, call_values));
    if (outcome == DONE && lookup[3] != Py_None && values != Py_None)
        outcome = lock(recorder) < 0
                      ? FAILED
                      : unlock(recorder, keep_reply(values, lookup[1], lookup[3], args[1]));
    return outcome == FAILED && absorb_fault(lookup[0]) < 0 ? NULL : Py_NewRef(Py_None);
}
