"""What is known about installed libraries, by name, so that none has to be imported."""

import datetime
import decimal
import functools
import re
import sys


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A name stands for itself and for everything beneath it. Leading underscores are dropped.
IMMUTABLE = words("""
    builtins.NoneType builtins.int builtins.float builtins.complex builtins.str builtins.bytes
    builtins.bool builtins.range builtins.slice builtins.ellipsis builtins.NotImplementedType
    datetime decimal fractions uuid.UUID re.Pattern re.compile struct.Struct enum zoneinfo pytz
    dateutil ipaddress yarl string.Template numpy.generic numpy.dtype pathlib typing
    types.GenericAlias types.UnionType operator.itemgetter operator.attrgetter
    pydantic.types.SecretStr
""")
HARMLESS = words("""
    logging structlog loguru warnings asyncio.locks.Lock asyncio.locks.Semaphore
    asyncio.locks.BoundedSemaphore asyncio.locks.Condition thread.lock thread.RLock
    thread.allocate_lock threading.RLock threading.Semaphore threading.BoundedSemaphore
    random.Random random.SystemRandom numpy.random concurrent.futures.thread
    concurrent.futures.process asyncio.events asyncio.base_events uvloop opentelemetry opentracing
    sentry_sdk json.encoder json.decoder faust.windows faust.types.settings numpy.ufunc
    asyncio.get_running_loop asyncio.get_event_loop
""")
METRICS = words("prometheus_client statsd datadog aiostatsd aioprometheus faust.sensors")
METRIC_WRITES = words("""
    labels inc dec set observe time info state count_exceptions track_inprogress remove clear add
    set_to_current_time incr decr increment decrement gauge timing timer timed histogram
    distribution event pipeline send
""")
CONTAINERS = words("""
    builtins.list builtins.dict builtins.set builtins.bytearray builtins.memoryview
    collections.deque collections.ChainMap collections.UserDict collections.UserList array.array
    numpy.ndarray weakref weakrefset contextvars.ContextVar asyncio.queues asyncio.Future
    asyncio.futures asyncio.Task asyncio.locks.Event threading.Event queue io.StringIO io.BytesIO
    os.Environ cachetools sortedcontainers mode.utils.collections mode.utils.queues
""")
FRAMES = words("pandas.core.generic.NDFrame")
FRAME_CHANGES = words("insert pop update __setitem__ __delitem__")
FROZEN = words("builtins.tuple builtins.frozenset builtins.mappingproxy")
RECORDS = words("""
    types.SimpleNamespace argparse.Namespace thread.local faust.models.base.Model
    pydantic.main.BaseModel builtins.BaseException django.conf.LazySettings
""")
# The parts of client libraries that only describe a request, and never change.
VALUES = words("""
    sqlalchemy.sql sqlalchemy.engine.url sqlalchemy.engine.row sqlalchemy.orm.attributes
    sqlalchemy.orm.strategy_options sqlalchemy.orm.util sqlalchemy.orm.decl_api
    sqlalchemy.dialects.postgresql.dml sqlalchemy.dialects.sqlite.dml sqlite3.Row psycopg.sql
    psycopg.types psycopg.rows psycopg2.sql psycopg2.json pymongo.operations bson
    aiohttp.client.ClientTimeout aiohttp.helpers.BasicAuth httpx.config httpx.urls httpx.Timeout
    httpx.Limits httpx.URL requests.auth.HTTPBasicAuth urllib3.util.retry.Retry
    django.db.models.expressions django.db.models.query_utils django.db.models.aggregates
    django.db.models.functions django.db.models.enums
""")
# The functions and methods of clients that give a connection or the like, and no reply.
GIVES_CLIENT = words("""
    connect create_pool from_url from_pool create_engine create_async_engine session Session cursor
    acquire getconn connection raw_connection begin begin_nested transaction atomic pipeline pubsub
    lock client get_database get_collection get_default_database with_options start_session
    register_script prepare master_for slave_for execution_options initialize get_redis_connection
    __aenter__ __enter__
""")
QUERY_SETS = words("""
    all filter exclude order_by using select_related prefetch_related annotate values values_list
    only defer distinct get_queryset
""")
CLIENT_SETTINGS = words("headers cookies cookie_jar params proxies info")
CLOSES = words("close aclose stop dispose disconnect terminate")
CALLS_AT_ONCE = words("transaction with_transaction run_sync get_or_set")
SOUNDS_LIKE_WRITING = re.compile(
    r"(write|send|put|post|publish|produce|index|insert|upsert|update|set|save|store|execute|commit|"
    r"flush|close|emit|push|upload|add|append|delete|remove|create|log|notify|record|bulk|dump|"
    r"login|starttls|quit|system|run|check_call)(lines|many|mail|_|$)"
)
FAILURES = words("BaseException Exception OSError ConnectionError TimeoutError CancelledError")
LOG_LEVELS = words("debug info warning warn error exception critical")
FITTED_MODELS = words("""
    sklearn.base.BaseEstimator xgboost.core.Booster lightgbm.basic.Booster catboost.core.CatBoost
    onnxruntime.capi.onnxruntime_inference_collection.InferenceSession spacy.language.Language
    torch.nn.modules.module.Module keras.src.models.model.Model
    statsmodels.base.wrapper.ResultsWrapper
""")
PREDICTS = words("""
    predict predict_proba predict_log_proba decision_function score_samples score transform
    inverse_transform kneighbors inplace_predict predict_on_batch forecast run get_inputs
    get_outputs get_feature_names_out forward pipe __call__ tolist item index
""")
# Bases that bring no hidden data to a class of the app's.
PLAIN_BASES = words("""
    builtins.object abc typing collections.abc contextlib mode.services mode.types faust.web
    faust.types faust.sensors faust.serializers faust.models
""")
# These neither keep nor change their arguments, apart from CHANGES_ARGUMENT.
PURE = words("""
    numpy scipy pandas faust mode provenance_plugin orjson ujson simplejson msgpack yaml fastavro
    avro dateutil pytz pydantic attr attrs jsonschema toolz more_itertools yarl aiohttp.web
    aiohttp.web_response aiohttp.web_exceptions async_timeout typing_extensions pydantic_settings
    ciso8601 asgiref.sync
""")
CHANGES_ARGUMENT = re.compile(
    r"heapq\.heap|bisect\.insort|.*\.shuffle$|struct\.pack_into|"
    r"operator\.(setitem|delitem|i(add|sub|mul|or|and|xor|concat|truediv))$|"
    r"numpy\.(.*\.)?(copyto|put|putmask|place|put_along_axis|fill_diagonal|at)$"
)
OUTSIDE = words("""
    builtins.open builtins.input io.open io.FileIO socket ssl subprocess sqlite3 dbm shelve mmap
    urllib.request http.client ftplib smtplib imaplib poplib xmlrpc glob fileinput linecache
    tempfile shutil zipfile tarfile configparser multiprocessing ctypes codecs.open gzip.open
    gzip.GzipFile bz2.open lzma.open importlib.resources pkgutil asyncio.streams asyncio.subprocess
    os.read os.open os.fdopen os.popen os.system os.listdir os.scandir os.walk os.stat os.access
    genericpath numpy.load numpy.loadtxt numpy.genfromtxt numpy.fromfile numpy.memmap scipy.io
    requests httpx urllib3 aiohttp.client aiofiles websockets grpc redis aioredis psycopg psycopg2
    asyncpg pymysql aiomysql aiosqlite sqlalchemy pymongo motor cassandra elasticsearch boto3
    botocore aiobotocore django.db django.core.cache aiokafka kafka confluent_kafka rocksdict
    compression.zstd.zstdfile concurrent.interpreters wfdb.io pyarrow.dataset pyarrow.parquet
    pyarrow.csv pyarrow.feather pyarrow.fs
""")
# For functions of libraries that are not listed here, the name is the only evidence.
SOUNDS_OUTSIDE = re.compile(
    r"(^|_)(connect|connection|client|session|engine|pool|open|read|fetch|download|request|query|"
    r"load|urlopen)($|_)"
)
OUTSIDE_METHODS = words("""
    read_text read_bytes iterdir glob rglob exists is_file is_dir stat open create_connection
    is_symlink create_datagram_endpoint sock_recv subprocess_exec subprocess_shell
""")
ACTS = OUTSIDE_METHODS | words("""
    append appendleft extend extendleft insert add update setdefault pop popleft popitem remove
    discard clear sort reverse rotate subtract fill put put_nowait get send forward __next__
""")
DYNAMIC = words("""
    builtins.eval builtins.exec builtins.globals builtins.locals builtins.import__ sys.getframe
    importlib.import_module importlib.reload inspect.currentframe inspect.stack gc.get_objects
    operator.methodcaller
""")
RETURNS_SCALAR = words("""
    builtins.len builtins.isinstance builtins.issubclass builtins.hasattr builtins.repr builtins.id
    builtins.hash builtins.round builtins.any builtins.all builtins.print builtins.format
    builtins.ord builtins.chr builtins.callable math time statistics os.getenv posixpath
    json.dumps random.random random.randint random.uniform
""")
# Last names of functions and methods that may return an item of an argument, or the argument.
RETURNS_ITEM = words("""
    get pop popleft popitem setdefault get_nowait result next anext min max choice getitem reduce
    heappop heapreplace heappushpop heappop_max heapreplace_max heappushpop_max
    __getitem__ __next__ send asend
""")
RETURNS_ARGUMENT = words("""
    cast get pop setdefault next min max reduce asarray asanyarray ascontiguousarray atleast_1d
    atleast_2d reshape ravel view squeeze transpose frombuffer memoryview wait_for shield gather
    create_task ensure_future add_future maybe_async closing aclosing nullcontext iter aiter proxy
    enter_context enter_async_context
""")
READS_ONLY = words("""
    get keys values items copy most_common elements total qsize empty full done result is_set wait
    getvalue tolist tobytes astype sum mean std var min max argmin argmax argsort dot all any
    cumsum cumprod prod clip round reshape ravel flatten squeeze transpose view take item nonzero
    searchsorted repeat asdict _asdict _replace dumps to_representation derive model_dump dict
    __getitem__ __contains__ __len__ __iter__ __call__
""").union(
    name
    for cls in (str, bytes, float, int, frozenset, datetime.datetime, decimal.Decimal, re.Pattern)
    for name in dir(cls)
    if not name.startswith("_")
)
# Functions and methods that run a callable in another thread, or later.
DEFERS = words("""
    Thread Timer start_new_thread run_in_executor to_thread submit call_soon call_later call_at
    call_soon_threadsafe add_done_callback add_signal_handler signal add_job add_reader
""")

# Of those, the ones that leave the step behind, so that no adapter can place a call.
UNSEEN = words("Thread Timer start_new_thread add_job")
THREAD_POOLS = words("concurrent.futures.thread.ThreadPoolExecutor")
PROCESS_POOLS = words("concurrent.futures.process")

# Methods that may send to Kafka, whatever they are called on.
SENDS = words("""
    send send_soon forward cast ask ask_nowait kvmap kvjoin publish_message send_and_wait produce
    _send _send_now _attach
""")
KAFKA_CLIENTS = words("aiokafka kafka confluent_kafka cimpl")
TOPIC_CLASSES = words("faust.topics.Topic provenance_plugin.typed.topic.TypedTopic")
# The parts of Faust that lead to no topic and no table.
FAUST_INERT = words("""
    faust.exceptions faust.models faust.serializers faust.streams.current_event faust.types.models
    faust.types.settings faust.types.tuples faust.utils faust.web faust.windows
""")
# The attributes of Faust's objects that the analysis follows, or that lead to no topic or table.
_SERVICE = words("log logger loop sleep should_stop started label shortlabel name add_future")
APP_MEMBERS = _SERVICE | words("send topic channel stream conf is_leader in_transaction")
AGENT_MEMBERS = _SERVICE | words("send cast ask ask_nowait map kvmap join kvjoin get_topic_names")
CHANNEL_MEMBERS = _SERVICE | words("""
    send send_soon put stream get_topic_name declare maybe_declare partitions pattern empty
    elements contract_for
""")
TABLE_MEMBERS = _SERVICE | words("""
    get keys values items pop popitem setdefault update clear copy as_ansitable on_window_close
    relative_to_now relative_to_stream relative_to_field now current delta get_timestamp
    __getitem__ __setitem__ __delitem__ __contains__ __len__ __iter__
""")
STREAM_MEMBERS = _SERVICE | words("""
    events items take take_events take_with_timestamp noack noack_take enumerate filter group_by
    through echo add_processor ack current_event concurrency_index active_partitions events_total
    __aiter__ __anext__
""")


def is_known(dotted: str) -> bool:
    return dotted.partition(".")[0] in sys.stdlib_module_names or among(dotted, PURE)


def is_third_party(dotted: str) -> bool:
    package = dotted.partition(".")[0]
    return package not in ("faust", "mode", "provenance_plugin", "None", *sys.stdlib_module_names)


@functools.lru_cache(maxsize=4096)
def prefixes(dotted: str) -> list[str]:
    """A name and those above it, the longest first."""
    parts = [part.lstrip("_") for part in dotted.split(".")]
    parts[0] = "os" if parts[0] in ("posix", "nt") else parts[0]
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def among(dotted: str, names: frozenset[str]) -> bool:
    return not names.isdisjoint(prefixes(dotted))
