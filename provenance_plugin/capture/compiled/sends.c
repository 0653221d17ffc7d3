/* The hooks of capture/sends.py that stamp a send and journal its acknowledgement. */
#include "shared.h"

static PyObject *capture_of(PyObject *topic) {
    OWNED app = PyObject_GetAttr(topic, names.app);
    return app ? PyObject_GetAttr(app, names.provenance_capture) : NULL;
}

/* A topic with a pattern has no list of names. */
static PyObject *name_of(PyObject *topic) {
    OWNED all = Py_IS_TYPE(topic, (PyTypeObject *)py.Topic) ? PyObject_GetAttr(topic, names.topics) : NULL;
    if (all && (PyTuple_CheckExact(all) || PyList_CheckExact(all)) && Py_SIZE(all) == 1)
        return Py_NewRef(PySequence_Fast_GET_ITEM(all, 0));
    return PyErr_Occurred() ? NULL : PyObject_CallMethodNoArgs(topic, names.get_topic_name);
}

/* A live step's send of a whole record, to a topic that has been sent to before. */
static Outcome journal_send(PyObject *capture, PyObject *topic, PyObject *future, PyObject **stamp) {
    PyObject *recorder = SLOT(capture, Capture, recorder);
    if (PyDict_GET_SIZE(SLOT(capture, Capture, watchers))) return DECLINED;
    OWNED element = NULL;
    if (PyContextVar_Get(py.ELEMENT_CURSOR, NULL, &element) < 0) return FAILED;
    if (PyLong_AsLong(element) >= 0) return DECLINED;
    OWNED name = name_of(topic);
    if (!name) {
        if (!PyErr_ExceptionMatches(PyExc_Exception)) return FAILED;
        PyErr_Clear();
        return DECLINED;
    }
    OWNED port = Py_XNewRef(PyDict_GetItemWithError(SLOT(recorder, Recorder, _outlets), name));
    if (!port) return PyErr_Occurred() ? FAILED : DECLINED;
    OWNED step = NULL;
    long long seq = 0;
    Outcome outcome = live_step(capture, &step);
    if (outcome == DONE) outcome = record_send(recorder, step, port, &seq);
    if (outcome != DONE) return outcome;
    OWNED number = PyLong_FromLongLong(seq);
    OWNED send = number ? PyTuple_Pack(2, recorder, number) : NULL;
    if (!send || PyObject_SetAttr(future, names.provenance_send, send) < 0) return FAILED;
    return (*stamp = make_stamp(recorder, port, seq, step)) ? DONE : FAILED;
}

/* The stamp that this record is to bear, or None. */
static PyObject *stamp_for(PyObject *capture, PyObject *topic, PyObject *future) {
    OWNED tap = PyObject_GetAttr(topic, names.provenance_changelog_of);
    if (!tap) return NULL;
    if (tap != Py_None) {
        PyObject *stamps = SLOT(tap, Tap, stamps);
        if (!PyObject_Size(stamps)) Py_RETURN_NONE;
        return PyObject_CallMethodNoArgs(stamps, names.popleft);
    }
    PyObject *stamp = NULL;
    if (journal_send(capture, topic, future, &stamp) != DECLINED) return stamp;
    return PyObject_CallFunctionObjArgs(py.journal_send, capture, topic, future, NULL);
}

static Outcome add_stamp(PyObject *capture, PyObject *topic, PyObject *future) {
    OWNED stamp = stamp_for(capture, topic, future);
    if (!stamp) return FAILED;
    if (stamp == Py_None) return DONE;
    OWNED message = PyObject_GetAttr(future, names.message);
    PyObject *given = message ? PyTuple_GetItem(message, py.HEADERS_AT) : NULL;
    /* Where the app gave no headers, Faust has made an empty dict that nothing else has seen. */
    if (given && PyDict_CheckExact(given) && !PyDict_GET_SIZE(given) && Py_REFCNT(given) == 1 &&
        Py_REFCNT(message) == 2)
        return PyDict_SetItem(given, py.HEADER, stamp) < 0 ? FAILED : DONE;
    OWNED headers = given ? PyObject_CallFunctionObjArgs(py.with_stamp, given, stamp, NULL) : NULL;
    if (!headers) return FAILED;
    Py_ssize_t size = PyTuple_GET_SIZE(message);
    OWNED copy = PyType_GenericAlloc((PyTypeObject *)py.PendingMessage, size);
    if (!copy) return FAILED;
    for (Py_ssize_t i = 0; i < size; i++) {
        PyObject *field = i == py.HEADERS_AT ? headers : PyTuple_GET_ITEM(message, i);
        PyTuple_SET_ITEM(copy, i, Py_NewRef(field));
    }
    return PyObject_SetAttr(future, names.message, copy) < 0 ? FAILED : DONE;
}

HOOK(as_future_message) {
    if (PyVectorcall_NARGS(count) < 1) return PASS_TO(python);
    OWNED capture = capture_of(args[0]);
    int foreign = capture ? in_step_of_another(capture) : -1;
    if (foreign) return foreign < 0 ? NULL : PASS_TO(python);
    OWNED future = PASS_TO(original);
    if (!future) return NULL;
    if (capture != Py_None && add_stamp(capture, args[0], future) == FAILED &&
        absorb_fault(capture) < 0)
        return NULL;
    return Py_NewRef(future);
}

/* A send of this run that has an address, on a partition that has been sent to before. */
static Outcome journal_ack(PyObject *capture, PyObject *topic, PyObject *done, PyObject *future) {
    OWNED result = PyObject_CallMethodNoArgs(done, names.result);
    if (!result) PyErr_Clear(); /* it is the send's failure, which the future keeps */
    if (!result || result == Py_None) return DECLINED;
    OWNED tap = PyObject_GetAttr(topic, names.provenance_changelog_of);
    if (tap != Py_None) return tap ? DONE : FAILED;

    PyObject *recorder = SLOT(capture, Capture, recorder);
    OWNED send = PyObject_GetAttr(future, names.provenance_send);
    if (!send) PyErr_Clear();
    if (!send || PyTuple_GET_ITEM(send, 0) != recorder) return DECLINED;
    OWNED name = PyObject_GetAttr(result, names.topic);
    OWNED partition = name ? PyObject_GetAttr(result, names.partition) : NULL;
    OWNED offset = partition ? PyObject_GetAttr(result, names.offset) : NULL;
    OWNED place = offset ? PyTuple_Pack(2, name, partition) : NULL;
    if (!place) return FAILED;
    OWNED port = Py_XNewRef(PyDict_GetItemWithError(SLOT(recorder, Recorder, _outlets), place));
    if (!port || PyLong_AsLongLong(offset) < 0) return PyErr_Occurred() ? FAILED : DECLINED;
    return record_ack(recorder, PyTuple_GET_ITEM(send, 1), port, offset);
}

HOOK(published) {
    /* Faust calls it as (topic, done, message=future, ...). */
    if (PyVectorcall_NARGS(count) != 2 || !keywords || !PyTuple_GET_SIZE(keywords) ||
        PyTuple_GET_ITEM(keywords, 0) != names.message)
        return PASS_TO(python);
    OWNED capture = capture_of(args[0]);
    if (!capture) return NULL;
    Outcome outcome = capture == Py_None ? DONE : journal_ack(capture, args[0], args[1], args[2]);
    if (outcome == DECLINED) return PASS_TO(python);
    return outcome == FAILED && absorb_fault(capture) < 0 ? NULL : PASS_TO(original);
}
