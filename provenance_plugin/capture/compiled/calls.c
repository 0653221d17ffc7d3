/* Recorder.call for one target, Recorder.call_ended, and CallListener.look_up. */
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

static Outcome begin_read(PyObject *capture, PyObject *const *args, PyObject **step, long long *seq) {
    if (SLOT(capture, Capture, call_values) != Py_None) return DECLINED;
    Outcome outcome = live_step(capture, step);
    if (outcome != DONE) return outcome;
    OWNED name = PyTuple_Pack(2, args[1], args[2]);
    PyObject *known = name ? PyDict_GetItemWithError(SLOT(capture, Capture, endpoints), name) : NULL;
    if (!known) return PyErr_Occurred() ? FAILED : DECLINED;
    OWNED endpoint = Py_NewRef(known);
    OWNED target = spelled(args[3]);
    if (!target) return DECLINED;
    PyObject *recorder = SLOT(capture, Capture, recorder);
    return record_keyed(recorder, *step, py.CALL_READ, endpoint, target, 1, seq);
}

/* Its `original` is the coroutine function that makes the call. */
HOOK(look_up) {
    if (PyVectorcall_NARGS(count) != 5 || keywords || PyList_GET_SIZE(py.RUNNING) != 1)
        return PASS_TO(python);
    OWNED capture = Py_NewRef(PyList_GET_ITEM(py.RUNNING, 0));
    OWNED step = NULL;
    long long seq;
    Outcome outcome = begin_read(capture, args, &step, &seq);
    if (outcome == DECLINED) return PASS_TO(python);
    if (outcome == FAILED) return absorb_fault(capture) < 0 ? NULL : Py_NewRef(Py_None);
    OWNED first = PyLong_FromLongLong(seq);
    PyObject *given[] = {capture, step, first, args[4]};
    return first ? PyObject_Vectorcall(((Hook *)self)->original, given, 4, NULL) : NULL;
}
