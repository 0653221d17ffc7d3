/* Compiled shortcuts for the hooks that run on every record, or every call.
 *
 * Each does what its Python hook does, to the same objects, for the common case alone. Anything
 * else goes to the Python code, which is the reference: tests/capture/test_compiled.py holds the
 * two to the same journal and stamps.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* What bind() takes from Python. Slots are reached by offset, which saves a lookup each. */
#define OBJECTS(X) \
    X(Step) X(Tap) X(PendingMessage) X(ENDED) X(RUNNING) X(HEADER) X(ELEMENT_CURSOR) X(SITES) \
    X(journal_send) X(with_stamp) X(Topic) X(RocksTap) X(ValueLog) X(CURRENT_EVENT)
#define NUMBERS(X) \
    X(BEGIN) X(SEND) X(READ) X(WRITE) X(UPDATE) X(SOLE) X(MAX_BYTES) X(MAX_KEYS) X(HEADERS_AT) \
    X(CALL) X(CALL_READ) X(RETURN) X(SITE_PLAIN) X(SITE_UPDATE) X(SITE_UNCHANGED) X(SITE_PASSING) \
    X(BATCH_BYTES) X(LOOKUP_BYTES) X(SHORT)
#define SLOTS(X) \
    X(Step, id) X(Step, port) X(Step, offset) X(Step, sole) X(Step, held) X(Step, owner) \
    X(Step, token) \
    X(Recorder, _lock) X(Recorder, _ops) X(Recorder, _acks) X(Recorder, _keys) \
    X(Recorder, _first) X(Recorder, _latest) X(Recorder, _outlets) X(Recorder, _triggers) \
    X(Recorder, _blank_stamps) X(Recorder, placers) X(Placer, known) \
    X(Capture, recorder) X(Capture, current) X(Capture, watchers) \
    X(Capture, call_values) X(Capture, endpoints) \
    X(Tap, capture) X(Tap, stamps) X(Tap, updating) X(Tap, _shard) X(Tap, _changelog) \
    X(RocksTap, _by_event) X(RocksTap, _databases) X(RocksTap, _shards) X(RocksTap, _text_is_json) \
    X(ValueLog, _calls) X(ValueLog, _ports) X(ValueLog, _rows) X(ValueLog, _size) \
    X(StreamTap, step) X(StreamTap, _app) X(StreamTap, _capture) X(StreamTap, _ports) \
    X(StreamTap, _variables) X(StreamTap, _watcher)
#define NAMES(X) \
    X(__missing__) X(acquire) X(app) X(append) X(clear) X(current_event) X(data) X(fail) \
    X(get_topic_name) X(got) X(headers) X(message) X(offset) X(on_key_get) X(on_key_set) \
    X(partition) X(popleft) X(provenance_capture) X(provenance_changelog_of) X(provenance_send) \
    X(provenance_tap) X(release) X(result) X(set_failed) X(topic) \
    X(place) X(missed) X(begin_lookup) X(connection_pool) X(provenance_place) \
    X(end_lookup) X(popitem) X(spell) X(topics)

#define AS_OBJECT(name) PyObject *name;
#define AS_NUMBER(name) long name;
#define AS_OFFSET(Class, name) Py_ssize_t Class##_##name;
extern struct Bound { OBJECTS(AS_OBJECT) NUMBERS(AS_NUMBER) SLOTS(AS_OFFSET) } py;
extern struct Names { NAMES(AS_OBJECT) } names;

/* A borrowed reference. One that Python reassigns must not be kept across a call into Python. */
#define SLOT(object, Class, name) (*(PyObject **)((char *)(object) + py.Class##_##name))

/* Releases a local reference, or NULL, on every way out of its block. GCC and Clang have it. */
#define OWNED __attribute__((cleanup(drop))) PyObject *
static inline void drop(PyObject **reference) { Py_XDECREF(*reference); }

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *python;   /* the whole hook, in Python */
    PyObject *original; /* Faust's function */
    PyObject *state;
} Hook;

#define HOOK(name) \
    PyObject *name(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords)
#define PASS_TO(function) PyObject_Vectorcall(((Hook *)self)->function, args, count, keywords)
HOOK(event_in);
HOOK(as_future_message);
HOOK(published);
HOOK(table_get);
HOOK(table_set);
HOOK(recorder_call);
HOOK(recorder_call_ended);
HOOK(look_up);
HOOK(end_lookup);
HOOK(place);

/* DECLINED has changed nothing, so Python can do it all. FAILED has an exception set. */
typedef enum { FAILED = -1, DECLINED, DONE } Outcome;

extern PyTypeObject LockType;
int lock(PyObject *recorder);
Outcome unlock(PyObject *recorder, Outcome outcome);
Outcome record_begin(PyObject *recorder, PyObject *step);
Outcome record_access(PyObject *recorder, PyObject *step, long code, PyObject *shard,
                      PyObject *key, long long *seq);
Outcome record_keyed(PyObject *recorder, PyObject *step, long code, PyObject *place,
                     PyObject *key, int is_read, long long *seq);
Outcome record_return(PyObject *recorder, PyObject *step, long code, PyObject *count,
                      PyObject *first);
Outcome record_send(PyObject *recorder, PyObject *step, PyObject *port, long long *seq);
Outcome record_ack(PyObject *recorder, PyObject *seq, PyObject *port, PyObject *offset);
PyObject *make_stamp(PyObject *recorder, PyObject *port, long long seq, PyObject *step);

/* The bits of an operation's code that its place gives, or -1 on failure. */
enum Part { READ, EFFECT, MISSED };
long placed(PyObject *recorder, PyObject *step, enum Part part);

/* The caller holds the lock. The first gives the call's number. */
PyObject *keep_lookup(PyObject *log, PyObject *step, PyObject *seq, PyObject *adapter,
                      PyObject *words);
Outcome keep_reply(PyObject *log, PyObject *step, PyObject *number, PyObject *reply);

PyObject *split_dicts(PyObject *module, PyObject *get_objects);
PyObject *combine(PyObject *module, PyObject *dict);

Outcome live_step(PyObject *capture, PyObject **step);
int in_step_of_another(PyObject *capture);
int absorb_fault(PyObject *capture);
PyObject *take_exception(void);
void raise_again(PyObject *error);
