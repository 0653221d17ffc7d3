/* The common cases of capture/recorder.py. Whatever would seal a batch or resume a step is declined. */
#include "shared.h"

enum { OP_BYTES = 4 * sizeof(int64_t), ACK_BYTES = 3 * sizeof(int64_t) };

/* It fails if a number could not be unboxed. */
static Outcome append_row(PyObject *buffer, const int64_t *row, size_t bytes) {
    Py_ssize_t size = PyByteArray_GET_SIZE(buffer);
    if (PyErr_Occurred() || PyByteArray_Resize(buffer, size + bytes) < 0) return FAILED;
    memcpy(PyByteArray_AS_STRING(buffer) + size, row, bytes);
    return DONE;
}

static int is_full(PyObject *recorder) {
    return PyByteArray_GET_SIZE(SLOT(recorder, Recorder, _ops)) >= py.MAX_BYTES;
}

static int needs_resuming(PyObject *recorder, PyObject *step) {
    return SLOT(recorder, Recorder, _latest) != step && SLOT(step, Step, held) != Py_None;
}

static long long next_seq(PyObject *recorder) {
    return PyLong_AsLongLong(SLOT(recorder, Recorder, _first)) +
           PyByteArray_GET_SIZE(SLOT(recorder, Recorder, _ops)) / OP_BYTES;
}

static Outcome append_op(PyObject *recorder, PyObject *step, long code, PyObject *a, int64_t b) {
    int64_t row[] = {code, PyLong_AsLongLong(SLOT(step, Step, id)), PyLong_AsLongLong(a), b};
    return append_row(SLOT(recorder, Recorder, _ops), row, sizeof row);
}

static Outcome append_as_latest(PyObject *recorder, PyObject *step, long code, PyObject *a,
                                int64_t b) {
    Outcome outcome = append_op(recorder, step, code, a, b);
    if (SLOT(recorder, Recorder, _latest) != step)
        Py_SETREF(SLOT(recorder, Recorder, _latest), Py_NewRef(step));
    return outcome;
}

Outcome record_begin(PyObject *recorder, PyObject *step) {
    if (lock(recorder) < 0) return FAILED;
    if (is_full(recorder)) return unlock(recorder, DECLINED);
    if (!(SLOT(step, Step, id) = PyLong_FromLongLong(next_seq(recorder))))
        return unlock(recorder, FAILED);
    int64_t offset = PyLong_AsLongLong(SLOT(step, Step, offset));
    return unlock(recorder, append_as_latest(recorder, step, py.BEGIN, SLOT(step, Step, port), offset));
}

/* A cell's shard and key, or a call's endpoint and target. */
Outcome record_keyed(PyObject *recorder, PyObject *step, long code, PyObject *place,
                     PyObject *key, int is_read, long long *seq) {
    if (lock(recorder) < 0) return FAILED;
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
    return unlock(recorder, append_as_latest(recorder, step, code, place, PyLong_AsLong(number)));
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
    if (lock(recorder) < 0) return FAILED;
    if (is_full(recorder)) return unlock(recorder, DECLINED);
    return unlock(recorder, append_op(recorder, step, code, count, PyLong_AsLongLong(first)));
}

Outcome record_send(PyObject *recorder, PyObject *step, PyObject *port, long long *seq) {
    long bits = placed(recorder, step, EFFECT);
    if (bits < 0) return FAILED;
    if (lock(recorder) < 0) return FAILED;
    if (is_full(recorder) || needs_resuming(recorder, step)) return unlock(recorder, DECLINED);
    *seq = next_seq(recorder);
    return unlock(recorder, append_as_latest(recorder, step, py.SEND | bits, port, 0));
}

Outcome record_ack(PyObject *recorder, PyObject *seq, PyObject *port, PyObject *offset) {
    if (lock(recorder) < 0) return FAILED;
    PyObject *acks = SLOT(recorder, Recorder, _acks);
    if (PyByteArray_GET_SIZE(acks) + ACK_BYTES >= py.MAX_BYTES) return unlock(recorder, DECLINED);
    int64_t row[] = {PyLong_AsLongLong(seq), PyLong_AsLongLong(port), PyLong_AsLongLong(offset)};
    return unlock(recorder, append_row(acks, row, sizeof row));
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
