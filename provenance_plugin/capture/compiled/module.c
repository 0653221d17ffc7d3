/* The module _hooks: bind() takes what the hooks need from Python, and hook() makes one. */
#include "shared.h"
#include <structmember.h>

struct Bound py;
struct Names names;

static int traverse_hook(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Hook *)self)->python);
    Py_VISIT(((Hook *)self)->original);
    Py_VISIT(((Hook *)self)->state);
    return 0;
}

static void free_hook(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(((Hook *)self)->python);
    Py_DECREF(((Hook *)self)->original);
    Py_DECREF(((Hook *)self)->state);
    PyObject_GC_Del(self);
}

static PyObject *bind_method(PyObject *self, PyObject *instance, PyObject *type) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* To introspection it is the Python hook, and so Faust's own function. */
static PyObject *get_attribute(PyObject *self, PyObject *name) {
    PyObject *own = PyObject_GenericGetAttr(self, name);
    if (own || !PyErr_ExceptionMatches(PyExc_AttributeError)) return own;
    PyErr_Clear();
    return PyObject_GetAttr(((Hook *)self)->python, name);
}

static PyTypeObject HookType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "provenance_plugin.capture.compiled._hooks.Hook",
    .tp_basicsize = sizeof(Hook),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(Hook, call),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = bind_method,
    .tp_getattro = get_attribute,
    .tp_traverse = traverse_hook,
    .tp_dealloc = free_hook,
};

static PyObject *make_hook(PyObject *module, PyObject *args) {
    static const struct { const char *name; vectorcallfunc call; } kinds[] = {
        {"event_in", event_in},   {"as_future_message", as_future_message},
        {"published", published}, {"table_get", table_get},
        {"table_set", table_set}, {"call", recorder_call},
        {"look_up", look_up},     {"call_ended", recorder_call_ended},
        {"end_lookup", end_lookup}, {"place", place},
    };
    const char *name;
    PyObject *python, *original, *state;
    if (!PyArg_ParseTuple(args, "sOOO", &name, &python, &original, &state)) return NULL;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(kinds); i++) {
        if (strcmp(name, kinds[i].name)) continue;
        Hook *hook = (Hook *)PyType_GenericAlloc(&HookType, 0);
        if (!hook) return NULL;
        hook->call = kinds[i].call;
        hook->python = Py_NewRef(python);
        hook->original = Py_NewRef(original);
        hook->state = Py_NewRef(state);
        return (PyObject *)hook;
    }
    return PyErr_Format(PyExc_KeyError, "There is no compiled hook %s.", name);
}

static long number_in(PyObject *given, const char *name) {
    OWNED number = PyMapping_GetItemString(given, name);
    return number ? PyLong_AsLong(number) : -1;
}

static Py_ssize_t offset_in(PyObject *given, const char *class_name, const char *name) {
    OWNED type = PyMapping_GetItemString(given, class_name);
    OWNED slot = type ? PyObject_GetAttrString(type, name) : NULL;
    if (!slot) return -1;
    if (Py_IS_TYPE(slot, &PyMemberDescr_Type)) return ((PyMemberDescrObject *)slot)->d_member->offset;
    PyErr_Format(PyExc_TypeError, "%s.%s is not a slot.", class_name, name);
    return -1;
}

static PyObject *bind(PyObject *module, PyObject *given) {
#define TAKE_OBJECT(name) if (!(py.name = PyMapping_GetItemString(given, #name))) return NULL;
#define TAKE_NUMBER(name) if (py.name = number_in(given, #name), PyErr_Occurred()) return NULL;
#define TAKE_SLOT(Class, name) \
    if ((py.Class##_##name = offset_in(given, #Class, #name)) < 0) return NULL;
    OBJECTS(TAKE_OBJECT) NUMBERS(TAKE_NUMBER) SLOTS(TAKE_SLOT)
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"bind", bind, METH_O},
    {"hook", make_hook, METH_VARARGS},
    {"split_dicts", split_dicts, METH_O},
    {"combine", combine, METH_O},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_hooks", NULL, -1, functions};

PyMODINIT_FUNC PyInit__hooks(void) {
#define INTERN(name) if (!(names.name = PyUnicode_InternFromString(#name))) return NULL;
    NAMES(INTERN)
    OWNED module = PyType_Ready(&HookType) < 0 ? NULL : PyModule_Create(&definition);
    return module && PyModule_AddType(module, &LockType) == 0 ? Py_NewRef(module) : NULL;
}
