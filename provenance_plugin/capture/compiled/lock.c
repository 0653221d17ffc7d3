/* A reentrant lock that the GIL guards. Until a second thread wants it, it is only a count. */
#include "shared.h"

typedef struct {
    PyObject_HEAD
    unsigned long owner;
    Py_ssize_t depth, waiting;
    int is_shut; /* whether the gate is held, for the owner or for a waiter that has just passed */
    PyThread_type_lock gate;
} Lock;

static void take(Lock *lock) {
    unsigned long thread = PyThread_get_thread_ident();
    if (lock->depth ? lock->owner != thread : lock->waiting) {
        if (!lock->is_shut && !lock->waiting) lock->is_shut = PyThread_acquire_lock(lock->gate, 0);
        lock->waiting++;
        Py_BEGIN_ALLOW_THREADS
        PyThread_acquire_lock(lock->gate, 1);
        Py_END_ALLOW_THREADS
        lock->waiting--;
        lock->is_shut = 1;
    }
    lock->owner = thread;
    lock->depth++;
}

static int give(Lock *lock) {
    if (!lock->depth || lock->owner != PyThread_get_thread_ident()) {
        PyErr_SetString(PyExc_RuntimeError, "This thread does not hold the lock.");
        return -1;
    }
    if (!--lock->depth && lock->is_shut) {
        lock->is_shut = 0;
        PyThread_release_lock(lock->gate);
    }
    return 0;
}

static PyObject *acquire(PyObject *self, PyObject *nothing) {
    take((Lock *)self);
    Py_RETURN_TRUE;
}

static PyObject *release(PyObject *self, PyObject *const *ignored, Py_ssize_t count) {
    return give((Lock *)self) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *new_lock(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    OWNED lock = type->tp_alloc(type, 0);
    if (lock && !(((Lock *)lock)->gate = PyThread_allocate_lock())) return PyErr_NoMemory();
    return Py_XNewRef(lock);
}

static void free_lock(PyObject *self) {
    if (((Lock *)self)->gate) PyThread_free_lock(((Lock *)self)->gate);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"acquire", acquire, METH_NOARGS},
    {"__enter__", acquire, METH_NOARGS},
    {"release", (PyCFunction)(void (*)(void))release, METH_FASTCALL},
    {"__exit__", (PyCFunction)(void (*)(void))release, METH_FASTCALL},
    {0},
};

PyTypeObject LockType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "provenance_plugin.capture.compiled._hooks.Lock",
    .tp_basicsize = sizeof(Lock),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = methods,
    .tp_new = new_lock,
    .tp_dealloc = free_lock,
};

static int call(PyObject *lock, PyObject *method) {
    OWNED result = PyObject_CallMethodNoArgs(lock, method);
    return result ? 0 : -1;
}

int lock(PyObject *recorder) {
    PyObject *its = SLOT(recorder, Recorder, _lock);
    if (!Py_IS_TYPE(its, &LockType)) return call(its, names.acquire);
    take((Lock *)its);
    return 0;
}

Outcome unlock(PyObject *recorder, Outcome outcome) {
    PyObject *its = SLOT(recorder, Recorder, _lock);
    PyObject *error = outcome == FAILED ? take_exception() : NULL;
    int released = Py_IS_TYPE(its, &LockType) ? give((Lock *)its) : call(its, names.release);
    if (error) raise_again(error);
    return released < 0 ? FAILED : outcome;
}
