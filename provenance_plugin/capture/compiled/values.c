/* ValueLog's begin_lookup and end_lookup. Whatever would seal a batch goes to those. */
#include "shared.h"

static int has_room(PyObject *log, long size) {
    return Py_IS_TYPE(log, (PyTypeObject *)py.ValueLog) &&
           PyLong_AsLong(SLOT(log, ValueLog, _size)) + size <= py.BATCH_BYTES;
}

static Outcome add(PyObject *log, PyObject *row, long size) {
    PyObject *total = row ? PyLong_FromLong(PyLong_AsLong(SLOT(log, ValueLog, _size)) + size) : NULL;
    if (!total) return FAILED;
    Py_SETREF(SLOT(log, ValueLog, _size), total);
    return PyList_Append(SLOT(log, ValueLog, _rows), row) < 0 ? FAILED : DONE;
}

PyObject *keep_lookup(PyObject *log, PyObject *step, PyObject *seq, PyObject *adapter,
                      PyObject *words) {
    long size = py.LOOKUP_BYTES + 2 * PyUnicode_GET_LENGTH(PyTuple_GET_ITEM(words, 1)) +
                PyUnicode_GET_LENGTH(PyTuple_GET_ITEM(words, PyTuple_GET_SIZE(words) - 1));
    if (!has_room(log, size))
        return PyObject_CallMethodObjArgs(log, names.begin_lookup, step, seq, adapter, words, NULL);
    PyObject *number = PyLong_FromLongLong(PyLong_AsLongLong(SLOT(log, ValueLog, _calls)) + 1);
    if (!number) return NULL;
    Py_SETREF(SLOT(log, ValueLog, _calls), Py_NewRef(number));
    OWNED kept = number;
    PyObject *id = SLOT(step, Step, id), *port = SLOT(step, Step, port);
    if (PySet_Add(SLOT(log, ValueLog, _ports), port) < 0) return NULL;
    OWNED row = PyTuple_Pack(6, id, number, seq, port, adapter, words);
    return add(log, row, size) == DONE ? Py_NewRef(kept) : NULL;
}

Outcome keep_reply(PyObject *log, PyObject *step, PyObject *number, PyObject *reply) {
    Py_ssize_t length = PyUnicode_CheckExact(reply) ? PyUnicode_GET_LENGTH(reply)
                        : PyBytes_CheckExact(reply) ? PyBytes_GET_SIZE(reply)
                                                    : py.SHORT;
    if (length < py.SHORT && has_room(log, py.LOOKUP_BYTES + 2 * length)) {
        OWNED row = PyTuple_Pack(3, SLOT(step, Step, id), number, reply);
        return add(log, row, py.LOOKUP_BYTES + 2 * length);
    }
    OWNED result = PyObject_CallMethodObjArgs(log, names.end_lookup, step, number, reply, Py_None, NULL);
    return result ? DONE : FAILED;
}
