/* Placer.place, for a stack that it has met before. */
#include "shared.h"

enum { INSTRUCTION_SHIFT = 48 };

/* A new reference, or NULL with no exception. */
static PyObject *known_placement(PyObject *placer) {
    OWNED frame = Py_XNewRef((PyObject *)PyEval_GetFrame());
    OWNED found = Py_NewRef(SLOT(placer, Placer, known));
    while (frame && PyDict_CheckExact(found)) {
        OWNED code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
        unsigned long long instruction = PyFrame_GetLasti((PyFrameObject *)frame);
        if (instruction >> (64 - INSTRUCTION_SHIFT)) break;
        OWNED key = PyLong_FromUnsignedLongLong((uintptr_t)code ^ instruction << INSTRUCTION_SHIFT);
        PyObject *next = key ? PyDict_GetItem(found, key) : NULL;
        if (!next) break;
        if (!PyDict_CheckExact(next)) return Py_NewRef(next);
        Py_SETREF(found, Py_NewRef(next));
        Py_SETREF(frame, (PyObject *)PyFrame_GetBack((PyFrameObject *)frame));
    }
    PyErr_Clear();
    return NULL;
}

HOOK(place) {
    PyObject *known = PyVectorcall_NARGS(count) == 1 ? known_placement(args[0]) : NULL;
    return known ? known : PASS_TO(python);
}

long placed(PyObject *recorder, PyObject *step, enum Part part) {
    PyObject *placers = SLOT(recorder, Recorder, placers);
    PyObject *placer = PyList_GetItem(placers, PyLong_AsLong(SLOT(step, Step, port)));
    if (!placer) return -1;
    if (placer == Py_None || (part == EFFECT && PyLong_AsLong(SLOT(step, Step, sole)))) return 0;
    OWNED kept = Py_NewRef(placer);
    OWNED known = known_placement(placer);
    if (!known && !(known = PyObject_CallMethodNoArgs(placer, names.place))) return -1;
    return PyLong_AsLong(PyTuple_GET_ITEM(known, part));
}
