/* The common cases of capture/recorder.py. Whatever would seal a batch or resume a step is declined. */
#include "shared.h"

int call_lock(PyObject *recorder, PyObject *method) {
    OWNED result = PyObject_CallMethodNoArgs(SLOT(recorder, Recorder, _lock), method);
    return result ? 0 : -1;
}

Outcome unlock(PyObject *recorder, Outcome outcome) {
    PyObject *error = outcome == FAILED ? take_exception() : NULL;
    int released = call_lock(recorder, names.release);
    if (error) raise_again(error);
    return released < 0 ? FAILED : outcome;
}

/* Half a row is harmless: a failure ends the run, and its buffers are never sealed. */
static Outcome append_row(PyObject *buffer, PyObject *const *row, int width) {
    for (int i = 0; i < width; i++)
        if (!row[i] || PyList_Append(buffer, row[i]) < 0) return FAILED;
    return DONE;
}

static int is_full(PyObject *recorder) {
    return PyList_GET_SIZE(SLOT(recorder, Recorder, _ops)) >= py.MAX_INTS;
}

static int needs_resuming(PyObject *recorder, PyObject *step) {
    return SLOT(recorder, Recorder, _latest) != step && SLOT(step, Step, held) != Py_None;
}

static long long next_seq(PyObject *recorder) {
    return PyLong_AsLongLong(SLOT(recorder, Recorder, _first)) +
           PyList_GET_SIZE(SLOT(recorder, Recorder, _ops)) / 4;
}

static Outcome append_op(PyObject *recorder, PyObject *step, long code, PyObject *a, PyObject *b) {
    OWNED boxed = PyLong_FromLong(code);
    PyObject *row[] = {boxed, SLOT(step, Step, id), a, b};
    Outcome outcome = append_row(SLOT(recorder, Recorder, _ops), row, 4);
    if (SLOT(recorder, Recorder, _latest) != step)
        Py_SETREF(SLOT(recorder, Recorder, _latest), Py_NewRef(step));
    return outcome;
}

Outcome record_begin(PyObject *recorder, PyObject *step) {
    if (call_lock(recorder, names.acquire) < 0) return FAILED;
    if (is_full(recorder)) return unlock(recorder, DECLINED);
    SLOT(step, Step, id) = PyLong_FromLongLong(next_seq(recorder));
    PyObject *port = SLOT(step, Step, port), *offset = SLOT(step, Step, offset);
    return unlock(recorder, append_op(recorder, step, py.BEGIN, port, offset));
}

/* A cell's shard and key, or a call's endpoint and target. */
Outcome record_keyed(PyObject *recorder, PyObject *step, long code, PyObject *place,
                     PyObject *key, int is_read, long long *seq) {
    if (call_lock(recorder, names.acquire) < 0) return FAILED;
    PyObject *keys = SLOT(recorder, Recorder, _keys);
    if (is_full(recorder) || needs_resuming(recorder, step) || PyDict_GET_SIZE(keys) >= py.MAX_KEYS)
        return unlock(recorder, DECLINED);
    OWNED fresh = PyLong_FromSsize_t(PyDict_GET_SIZE(keys));
    PyObject *number = fresh ? PyDict_SetDefault(keys, key, fresh) : NULL;
    if (!number) return unlock(recorder, FAILED);
    if (is_read)
        Py_SETREF(SLOT(step, Step, sole), PyLong_FromLong(0));
    else if (!(code & py.CALL))
        code |= PyLong_AsLong(SLOT(step, Step, sole));
    *seq = next_seq(recorder);
    return unlock(recorder, append_op(recorder, step, code, place, number));
}

/* The code is READ, WRITE or UPDATE. */
Outcome record_access(PyObject *recorder, PyObject *step, long code, PyObject *shard,
                      PyObject *key, long long *seq) {
    long bits = placed(recorder, step, code == py.READ ? READ : EFFECT);
    if (bits < 0) return FAILED;
    return record_keyed(recorder, step, code | bits, shard, key, code == py.READ, seq);
}

Outcome record_return(PyObject *recorder, PyObject *step, long code, PyObject *count,
                      PyObject *first) {
    if (call_lock(recorder, names.acquire) < 0) return FAILED;
    if (is_full(recorder)) return unlock(recorder, DECLINED);
    OWNED boxed = PyLong_FromLong(code);
    PyObject *row[] = {boxed, SLOT(step, Step, id), count, first};
    return unlock(recorder, append_row(SLOT(recorder, Recorder, _ops), row, 4));
}

Outcome record_send(PyObject *recorder, PyObject *step, PyObject *port, long long *seq) {
    long bits = placed(recorder, step, EFFECT);
    if (bits < 0) return FAILED;
    if (call_lock(recorder, names.acquire) < 0) return FAILED;
    if (is_full(recorder) || needs_resuming(recorder, step)) return unlock(recorder, DECLINED);
    OWNED no_detail = PyLong_FromLong(0);
    *seq = next_seq(recorder);
    return unlock(recorder, append_op(recorder, step, py.SEND | bits, port, no_detail));
}

Outcome record_ack(PyObject *recorder, PyObject *seq, PyObject *port, PyObject *offset) {
    if (call_lock(recorder, names.acquire) < 0) return FAILED;
    PyObject *acks = SLOT(recorder, Recorder, _acks), *row[] = {seq, port, offset};
    if (PyList_GET_SIZE(acks) + 3 >= py.MAX_INTS) return unlock(recorder, DECLINED);
    return unlock(recorder, append_row(acks, row, 3));
}

/* The layout is that of formats/stamp.py. */
enum { STAMP_BYTES = 21, SEQ_AT = 5, TRIGGER_AT = 13, SOLE_IN_FIRST_BYTE = 4 };
static const unsigned long long NO_TRIGGER = 1023ULL << 54;

static void merge_word(unsigned char *bytes, unsigned long long word) {
    for (int i = 7; i >= 0; i--, word >>= 8) bytes[i] |= word & 255;
}

static PyObject *in_base64(const unsigned char *bytes) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char text[STAMP_BYTES / 3 * 4], *next = text;
    for (int i = 0; i < STAMP_BYTES; i += 3) {
        unsigned group = bytes[i] << 16 | bytes[i + 1] << 8 | bytes[i + 2];
        for (int shift = 18; shift >= 0; shift -= 6) *next++ = digits[group >> shift & 63];
    }
    return PyBytes_FromStringAndSize(text, sizeof text);
}

/* A changelog record's stamp has no step. */
PyObject *make_stamp(PyObject *recorder, PyObject *port, long long seq, PyObject *step) {
    PyObject *blank = PyList_GetItem(SLOT(recorder, Recorder, _blank_stamps), PyLong_AsLong(port));
    if (!blank) return NULL;
    unsigned char bytes[STAMP_BYTES];
    memcpy(bytes, PyBytes_AS_STRING(blank), STAMP_BYTES);
    unsigned long long trigger = NO_TRIGGER;
    if (step) {
        PyObject *triggers = SLOT(recorder, Recorder, _triggers);
        PyObject *known = PyList_GetItem(triggers, PyLong_AsLong(SLOT(step, Step, port)));
        long long offset = PyLong_AsLongLong(SLOT(step, Step, offset));
        if (PyErr_Occurred()) return NULL;
        if (known != Py_None && 0 <= offset && offset < 1LL << 40) {
            trigger = PyLong_AsUnsignedLongLongMask(known) | offset;
            if (PyLong_AsLong(SLOT(step, Step, sole))) bytes[0] |= SOLE_IN_FIRST_BYTE;
        }
    }
    merge_word(bytes + SEQ_AT, seq);
    merge_word(bytes + TRIGGER_AT, trigger);
    return in_base64(bytes);
}
