/* Recorder.call for one target, and Recorder.call_ended. */
#include "shared.h"

static PyObject *spelled(PyObject *target) {
    if (PyBytes_CheckExact(target)) return Py_NewRef(target);
    PyObject *bytes = PyUnicode_CheckExact(target) ? PyUnicode_AsUTF8String(target) : NULL;
    if (!bytes) PyErr_Clear();
    return bytes;
}

HOOK(recorder_call) {
    if (PyVectorcall_NARGS(count) != 7 || keywords) return PASS_TO(python);
    PyObject *recorder = args[0], *step = args[1], *reads = args[3], *writes = args[4];
    if (!Py_IS_TYPE(step, (PyTypeObject *)py.Step) || !PyTuple_CheckExact(reads) ||
        !PyTuple_CheckExact(writes) || PyTuple_GET_SIZE(reads) + PyTuple_GET_SIZE(writes) != 1)
        return PASS_TO(python);
    int is_read = PyTuple_GET_SIZE(reads) == 1;
    OWNED target = spelled(PyTuple_GET_ITEM(is_read ? reads : writes, 0));
    long code = PyLong_AsLong(args[is_read ? 5 : 6]);
    if (PyErr_Occurred()) return NULL;
    long long seq;
    if (!target) return PASS_TO(python);
    Outcome outcome = record_keyed(recorder, step, code, args[2], target, is_read, &seq);
    return outcome == DECLINED ? PASS_TO(python) : outcome == DONE ? PyLong_FromLongLong(seq) : NULL;
}

HOOK(recorder_call_ended) {
    if (PyVectorcall_NARGS(count) != 5 || keywords || !Py_IS_TYPE(args[1], (PyTypeObject *)py.Step))
        return PASS_TO(python);
    long flags = PyLong_AsLong(args[4]);
    if (PyErr_Occurred()) return NULL;
    Outcome outcome = record_return(args[0], args[1], py.RETURN | flags, args[3], args[2]);
    return outcome == DECLINED ? PASS_TO(python) : outcome == DONE ? Py_NewRef(Py_None) : NULL;
}
