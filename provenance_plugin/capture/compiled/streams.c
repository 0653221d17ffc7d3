/* StreamTap's event_in, for a record with no headers, of an agent with no variables or watcher. */
#include "shared.h"

static Outcome begin(PyObject *tap, PyObject *capture, PyObject *const *args) {
    PyObject *partition = args[0], *offset = args[1], *stream = args[2], *event = args[3];
    OWNED previous = Py_NewRef(SLOT(tap, StreamTap, step));
    if (capture != SLOT(tap, StreamTap, _capture) || SLOT(tap, StreamTap, _watcher) != Py_None ||
        PyTuple_GET_SIZE(SLOT(tap, StreamTap, _variables)) || previous == Py_None ||
        SLOT(previous, Step, held) != Py_None)
        return DECLINED;
    OWNED known = Py_XNewRef(PyDict_GetItemWithError(SLOT(tap, StreamTap, _ports), partition));
    if (!known) return PyErr_Occurred() ? FAILED : DECLINED;
    OWNED message = PyObject_GetAttr(event, names.message);
    OWNED headers = message ? PyObject_GetAttr(message, names.headers) : NULL;
    int has_headers = headers ? PyObject_IsTrue(headers) : -1;
    if (has_headers) return has_headers < 0 ? FAILED : DECLINED;

    OWNED step = PyType_GenericAlloc((PyTypeObject *)py.Step, 0);
    if (!step || !(SLOT(step, Step, sole) = PyLong_FromLong(py.SOLE))) return FAILED;
    SLOT(step, Step, port) = Py_NewRef(PyTuple_GET_ITEM(known, 0));
    SLOT(step, Step, offset) = Py_NewRef(offset);
    SLOT(step, Step, held) = Py_NewRef(Py_None);
    SLOT(step, Step, owner) = Py_NewRef(stream);
    SLOT(step, Step, token) = Py_NewRef(event);
    Outcome outcome = record_begin(SLOT(capture, Capture, recorder), step);
    if (outcome != DONE) return outcome;
    Py_SETREF(SLOT(tap, StreamTap, step), Py_NewRef(step));
    Py_XSETREF(SLOT(previous, Step, token), Py_NewRef(py.ENDED));
    OWNED token = PyContextVar_Set(SLOT(capture, Capture, current), step);
    return token ? DONE : FAILED;
}

HOOK(event_in) {
    if (PyVectorcall_NARGS(count) != 4) return PASS_TO(python);
    PyObject *tap = ((Hook *)self)->state;
    OWNED capture = PyObject_GetAttr(SLOT(tap, StreamTap, _app), names.provenance_capture);
    if (!capture) return NULL;
    Outcome outcome = capture == Py_None ? DONE : begin(tap, capture, args);
    if (outcome == DECLINED) return PASS_TO(python);
    return outcome == FAILED && absorb_fault(capture) < 0 ? NULL : PASS_TO(original);
}
