/* The get and set hooks of capture/tables.py, for scalars in memory or in RocksDB. */
#include "shared.h"

static int is_scalar(PyObject *value) {
    return PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyUnicode_CheckExact(value) ||
           PyBytes_CheckExact(value) || PyBool_Check(value) || value == Py_None;
}

/* sites.site_of for the calling frame, or NULL for a site that Python has yet to look up. */
static PyObject *known_site(void) {
    OWNED frame = Py_XNewRef((PyObject *)PyEval_GetFrame());
    while (frame) {
        OWNED code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
        OWNED id = PyLong_FromVoidPtr(code);
        OWNED instruction = id ? PyLong_FromLong(PyFrame_GetLasti((PyFrameObject *)frame)) : NULL;
        PyObject *sites = instruction ? PyDict_GetItem(py.SITES, id) : NULL;
        PyObject *site = sites ? PyDict_GetItem(sites, instruction) : NULL;
        if (!site) break;
        if (PyLong_AsLong(site) != py.SITE_PASSING) return Py_NewRef(site);
        Py_SETREF(frame, (PyObject *)PyFrame_GetBack((PyFrameObject *)frame));
    }
    PyErr_Clear();
    return NULL;
}

static int is_ordinary(long site) { return site == py.SITE_PLAIN || site == py.SITE_UNCHANGED; }

static int is_on_rocksdb(PyObject *tap) { return Py_IS_TYPE(tap, (PyTypeObject *)py.RocksTap); }

static int is_compiled_for(PyObject *tap) {
    return Py_IS_TYPE(tap, (PyTypeObject *)py.Tap) ||
           (is_on_rocksdb(tap) && SLOT(tap, RocksTap, _by_event) == Py_True);
}

/* Text that JSON only puts in quotes, or NULL with no exception. */
static PyObject *in_quotes(PyObject *text) {
    if (!PyUnicode_CheckExact(text) || !PyUnicode_IS_COMPACT_ASCII(text)) return NULL;
    Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    const char *letters = PyUnicode_DATA(text);
    for (Py_ssize_t i = 0; i < length; i++)
        if (letters[i] < ' ' || letters[i] > '~' || letters[i] == '"' || letters[i] == '\\')
            return NULL;
    PyObject *quoted = PyBytes_FromStringAndSize(NULL, length + 2);
    if (!quoted) return PyErr_Clear(), NULL;
    char *bytes = PyBytes_AS_STRING(quoted);
    bytes[0] = bytes[length + 1] = '"';
    memcpy(bytes + 1, letters, length);
    return quoted;
}

static PyObject *spell(PyObject *tap, PyObject *key) {
    if (!is_on_rocksdb(tap)) return Py_NewRef(key);
    PyObject *quoted = SLOT(tap, RocksTap, _text_is_json) == Py_True ? in_quotes(key) : NULL;
    return quoted ? quoted : PyObject_CallMethodOneArg(tap, names.spell, key);
}

/* On RocksDB it is that of the current event's partition, if that is open and has been used. */
static Outcome find_shard(PyObject *tap, PyObject **shard) {
    if (!is_on_rocksdb(tap)) return *shard = Py_NewRef(SLOT(tap, Tap, _shard)), DONE;
    OWNED weak = NULL;
    if (PyContextVar_Get(py.CURRENT_EVENT, Py_None, &weak) < 0) return FAILED;
    OWNED event = weak == Py_None ? Py_NewRef(Py_None) : PyObject_CallNoArgs(weak);
    if (event == Py_None) return DECLINED;
    OWNED message = event ? PyObject_GetAttr(event, names.message) : NULL;
    OWNED partition = message ? PyObject_GetAttr(message, names.partition) : NULL;
    if (!partition) return FAILED;
    if (!PyDict_GetItem(SLOT(tap, RocksTap, _databases), partition)) return DECLINED;
    *shard = Py_XNewRef(PyDict_GetItem(SLOT(tap, RocksTap, _shards), partition));
    return *shard ? DONE : DECLINED;
}

/* An access by the live step, to a key that has been spelled. */
static Outcome journal_access(PyObject *tap, long code, PyObject *spelled, long long *seq) {
    PyObject *capture = SLOT(tap, Tap, capture);
    OWNED step = NULL;
    OWNED shard = NULL;
    Outcome outcome = live_step(capture, &step);
    if (outcome == DONE) outcome = find_shard(tap, &shard);
    if (outcome != DONE) return outcome;
    return record_access(SLOT(capture, Capture, recorder), step, code, shard, spelled, seq);
}

static Outcome journal_miss(PyObject *tap, PyObject *key, PyObject *site) {
    PyObject *capture = SLOT(tap, Tap, capture);
    OWNED step = NULL;
    Outcome outcome = live_step(capture, &step);
    if (outcome != DONE) return outcome == FAILED ? FAILED : DONE;
    long bits = placed(SLOT(capture, Capture, recorder), step, MISSED);
    OWNED result = bits > 0 ? PyObject_CallMethodObjArgs(tap, names.missed, key, site, NULL) : NULL;
    return bits == 0 || result ? DONE : FAILED;
}

static Outcome journal_get(PyObject *tap, PyObject *key, PyObject *value, PyObject *site) {
    if (PyLong_AsLong(site) == py.SITE_UPDATE) {
        PyObject *found = value ? Py_True : Py_False;
        OWNED spelled = spell(tap, key);
        return !spelled || PyDict_SetItem(SLOT(tap, Tap, updating), spelled, found) ? FAILED : DONE;
    }
    if (!value) return journal_miss(tap, key, site);
    if (is_scalar(value) && is_ordinary(PyLong_AsLong(site))) {
        OWNED spelled = spell(tap, key);
        long long seq;
        Outcome outcome = spelled ? journal_access(tap, py.READ, spelled, &seq) : FAILED;
        if (outcome != DECLINED) return outcome;
    }
    OWNED result = PyObject_CallMethodObjArgs(tap, names.got, key, value, site, NULL);
    return result ? DONE : FAILED;
}

HOOK(table_get) {
    if (PyVectorcall_NARGS(count) != 2 || keywords) return PASS_TO(python);
    PyObject *table = args[0], *key = args[1];
    OWNED tap = PyObject_GetAttr(table, names.provenance_tap);
    if (!tap) return NULL;
    OWNED site = is_compiled_for(tap) ? known_site() : NULL;
    if (!site) return PASS_TO(python);

    OWNED sensed = PyObject_CallMethodOneArg(table, names.on_key_get, key);
    OWNED data = sensed ? PyObject_GetAttr(table, names.data) : NULL;
    int found = data ? PySequence_Contains(data, key) : -1;
    OWNED value = found > 0 ? PyObject_GetItem(data, key) : NULL;
    if (found && !value) return NULL;
    if (journal_get(tap, key, value, site) == FAILED && absorb_fault(SLOT(tap, Tap, capture)) < 0)
        return NULL;
    return found ? Py_NewRef(value) : PyObject_CallMethodOneArg(table, names.__missing__, key);
}

/* The second half of a `+=`, or a plain store while no `+=` is under way. */
static Outcome journal_set(PyObject *tap, PyObject *key, long site) {
    PyObject *recorder = SLOT(SLOT(tap, Tap, capture), Capture, recorder);
    PyObject *updating = SLOT(tap, Tap, updating);
    OWNED spelled = spell(tap, key);
    if (!spelled) return FAILED;
    if (PyObject_Hash(spelled) == -1) {
        PyErr_Clear(); /* the app's mistake, which Faust is about to raise */
        return DECLINED;
    }
    long code = py.WRITE;
    if (site == py.SITE_UPDATE) {
        PyObject *had_value = PyDict_GetItem(updating, spelled);
        if (!had_value) return DECLINED;
        if (had_value == Py_True) code = py.UPDATE;
    } else if (!is_ordinary(site) || PyDict_GET_SIZE(updating)) {
        return DECLINED;
    }
    long long seq = 0;
    Outcome outcome = journal_access(tap, code, spelled, &seq);
    if (outcome != DONE) return outcome;
    if (site == py.SITE_UPDATE && PyDict_DelItem(updating, spelled) < 0) return FAILED;
    OWNED stamp = make_stamp(recorder, SLOT(tap, Tap, _changelog), seq, NULL);
    if (!stamp) return FAILED;
    OWNED queued = PyObject_CallMethodOneArg(SLOT(tap, Tap, stamps), names.append, stamp);
    return queued ? DONE : FAILED;
}

static PyObject *set_failed(PyObject *tap, PyObject *key) {
    OWNED error = take_exception();
    OWNED noted = PyObject_CallMethodOneArg(tap, names.set_failed, key);
    if (noted || absorb_fault(SLOT(tap, Tap, capture)) == 0) raise_again(Py_NewRef(error));
    return NULL;
}

HOOK(table_set) {
    if (PyVectorcall_NARGS(count) != 3 || keywords || !is_scalar(args[2])) return PASS_TO(python);
    PyObject *table = args[0], *key = args[1], *value = args[2];
    OWNED tap = PyObject_GetAttr(table, names.provenance_tap);
    if (!tap) return NULL;
    OWNED site = is_compiled_for(tap) ? known_site() : NULL;
    Outcome outcome = site ? journal_set(tap, key, PyLong_AsLong(site)) : DECLINED;
    if (outcome == DECLINED) return PASS_TO(python);
    if (outcome == FAILED && absorb_fault(SLOT(tap, Tap, capture)) < 0) return NULL;

    OWNED sent = PyObject_VectorcallMethod(names.on_key_set, args, 3, NULL);
    OWNED data = sent ? PyObject_GetAttr(table, names.data) : NULL;
    if (!data || PyObject_SetItem(data, key, value) < 0) return set_failed(tap, key);
    PyObject *stamps = SLOT(tap, Tap, stamps);
    if (PyObject_Size(stamps)) return PyObject_CallMethodNoArgs(stamps, names.clear);
    Py_RETURN_NONE;
}
