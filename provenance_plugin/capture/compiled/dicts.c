/* What compiled.sparing_attributes needs: which dicts share their keys with a class's other
 * instances, and a way to give one its own. Neither shows in Python. */
#include "shared.h"

static int is_split(PyObject *thing) {
    return PyDict_CheckExact(thing) && ((PyDictObject *)thing)->ma_values && PyDict_GET_SIZE(thing);
}

/* It calls gc.get_objects itself, since another thread cannot finish a tuple that is on that list. */
PyObject *split_dicts(PyObject *module, PyObject *get_objects) {
    OWNED found = PyList_New(0);
    OWNED things = found ? PyObject_CallNoArgs(get_objects) : NULL;
    if (!things) return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(things); i++) {
        PyObject *thing = PyList_GET_ITEM(things, i);
        if (is_split(thing) && PyList_Append(found, thing) < 0) return NULL;
    }
    return PyErr_Occurred() ? NULL : Py_XNewRef(found);
}

/* popitem() combines a dict. Its keys are all text, so no Python runs before the item is back. */
PyObject *combine(PyObject *module, PyObject *dict) {
    if (!is_split(dict)) Py_RETURN_NONE;
    OWNED last = PyObject_CallMethodNoArgs(dict, names.popitem);
    if (!last || PyDict_SetItem(dict, PyTuple_GET_ITEM(last, 0), PyTuple_GET_ITEM(last, 1)) < 0)
        return NULL;
    Py_RETURN_NONE;
}
