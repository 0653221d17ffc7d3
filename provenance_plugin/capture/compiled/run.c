/* What the hooks need of capture/run.py. */
#include "shared.h"

/* Gives a new reference, unless it fails. With no live step it declines. */
Outcome live_step(PyObject *capture, PyObject **step) {
    if (PyContextVar_Get(SLOT(capture, Capture, current), Py_None, step) < 0) return FAILED;
    if (!Py_IS_TYPE(*step, (PyTypeObject *)py.Step) || !SLOT(*step, Step, owner)) return DECLINED;
    OWNED event = PyObject_GetAttr(SLOT(*step, Step, owner), names.current_event);
    if (!event) return FAILED;
    return event == SLOT(*step, Step, token) ? DONE : DECLINED;
}

/* Whether a run other than this one, which may be None, has a step here. It gives -1 on failure. */
int in_step_of_another(PyObject *capture) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(py.RUNNING); i++) {
        PyObject *other = PyList_GET_ITEM(py.RUNNING, i);
        if (other == capture) continue;
        OWNED step = NULL;
        if (PyContextVar_Get(SLOT(other, Capture, current), Py_None, &step) < 0) return -1;
        if (step != Py_None) return 1;
    }
    return 0;
}

PyObject *take_exception(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

void raise_again(PyObject *error) {
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}

/* `except Exception: capture.fail()`. It gives -1 if an exception is still set. */
int absorb_fault(PyObject *capture) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return -1;
    OWNED error = take_exception();
    OWNED result = PyObject_CallMethodOneArg(capture, names.fail, error);
    return result ? 0 : -1;
}
