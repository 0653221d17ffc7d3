"""What a call into a library may change and return. It is judged by its name, as in library.py."""

import ast
import re
from collections.abc import Callable
from types import BuiltinFunctionType, MethodWrapperType, ModuleType

from provenance_plugin.analysis import client_types, library, peek
from provenance_plugin.analysis.flow import (
    calls,
    clients,
    expressions,
    framework,
    heap,
    loops,
    names,
    statements,
    tables,
)
from provenance_plugin.analysis.flow.arguments import Arguments
from provenance_plugin.analysis.flow.reading import Reading
from provenance_plugin.analysis.flow.values import (
    ANY_DEPTH,
    ANY_FIELD,
    NOTHING,
    Root,
    Value,
    value_of,
)
from provenance_plugin.analysis.kinds import FAUST, Kind
from provenance_plugin.analysis.library import among, words

# Methods that change the container that they are called on, and nothing in it.
CHANGES = words("""
    append appendleft add insert extend extendleft update setdefault pop popleft popitem remove
    discard clear sort reverse rotate subtract move_to_end difference_update intersection_update
    symmetric_difference_update
""")
_TAKES_ITEMS = words("extend extendleft update subtract symmetric_difference_update")
_READS = library.READS_ONLY | words("ack group groups groupdict span start end total_seconds hex")
# These have finished with their iterators and callbacks when they return.
_EAGER = words("""
    builtins.list builtins.tuple builtins.set builtins.frozenset builtins.dict builtins.sum
    builtins.min builtins.max builtins.any builtins.all builtins.sorted builtins.next builtins.bytes
    collections.Counter collections.deque collections.OrderedDict math statistics heapq.nlargest
    heapq.nsmallest functools.reduce numpy.fromiter bisect
""")
_EAGER_METHODS = words("join extend extendleft update sort")
_LAZY = words("""
    builtins.map builtins.filter builtins.zip builtins.enumerate builtins.reversed builtins.iter
    itertools
""")
_CONSUMED_BY_USE = _LAZY | words(
    "io builtins.open csv re.finditer heapq.merge more_itertools toolz"
)
# These give a new object, and never one of their arguments or a part of one.
_NEW = words("""
    builtins.list builtins.tuple builtins.set builtins.frozenset builtins.dict builtins.sorted
    builtins.sum collections.Counter collections.deque collections.OrderedDict
    collections.defaultdict copy.copy dataclasses.replace
""")
_NEW_METHODS = words("copy items keys values asdict _asdict derive most_common union intersection")
_HOLDS_NOTHING = (
    library.RETURNS_SCALAR
    | library.IMMUTABLE - {"typing"}
    | words("builtins.abs builtins.divmod builtins.pow copy.deepcopy json uuid hashlib base64")
)
_WRITES_TO_ARGUMENT = re.compile(r"(dump|copyfileobj|(\w+_)?write\w*|save\w*|readinto|shuffle|at)$")
_OUTPUTS = words("file fp stream buf out path_or_buf")


def dotted_name(root: Root) -> str:
    thing = root.thing
    if root.kind is Kind.CLASS:
        return peek.class_name(thing)
    if owner := getattr(thing, "__objclass__", None):
        return f"{peek.class_name(owner)}.{thing.__name__}"
    module = getattr(thing, "__module__", None) or peek.class_module(type(thing))
    return f"{module}.{getattr(thing, '__qualname__', None) or thing.__name__}"


def _receiver(root: Root) -> object:
    is_builtin = type(root.thing) in (BuiltinFunctionType, MethodWrapperType)
    owner = root.thing.__self__ if is_builtin else None
    return None if peek.is_a(owner, ModuleType) else owner


def _changes_arguments(dotted: str) -> bool:
    last = dotted.rpartition(".")[2]
    is_unbound = among(dotted, library.CONTAINERS) and dotted.count(".") > 1 and last not in _READS
    is_listed = library.CHANGES_ARGUMENT.match(dotted.lstrip("_")) or _WRITES_TO_ARGUMENT.match(
        last
    )
    return bool(is_listed or is_unbound) or last.startswith(("__set", "__del", "__i"))


def _is_known(dotted: str) -> bool:
    quiet = library.HARMLESS | library.METRICS | library.VALUES
    return library.is_known(dotted) or among(dotted, quiet)


def is_pure(at: Reading, root: Root) -> bool:
    dotted, owner = dotted_name(root), _receiver(root)
    if owner is not None:
        return at.live.root(owner).kind in (Kind.CONSTANT, Kind.HARMLESS, Kind.CLASS)
    is_special = among(dotted, library.DYNAMIC) or dotted in _SPECIAL or client_types.family(dotted)
    wrapped = calls.wrapped_functions(at, root.thing)
    if wrapped:
        return all(map(at.live.is_inert, wrapped))
    return _is_known(dotted) and not (is_special or _changes_arguments(dotted))


def is_noun(owner: Value, name: str) -> bool:
    """Whether an attribute of a library's object that exists at start-up is no method."""
    return all(
        peek.lookup(type(peek.lookup(type(root.thing), name)), "__call__") is peek.MISSING
        for root in owner.roots
        if root.is_live
    )


def consumes(callee: Value, name: str, *, is_consumed: bool) -> bool:
    if name:
        return name in _EAGER_METHODS and not callee.has_kind(
            Kind.INSTANCE, Kind.SCOPE, Kind.CLIENT
        )
    eager = _EAGER | _LAZY if is_consumed else _EAGER
    return bool(callee.places) and all(
        root.kind in (Kind.LIBRARY, Kind.CLASS) and root.is_live and among(dotted_name(root), eager)
        for root in callee.roots
    )


def function(at: Reading, node: ast.AST, root: Root, given: Arguments) -> Value:
    dotted = dotted_name(root)
    last = dotted.rpartition(".")[2]
    if (owner := _receiver(root)) is not None:
        return calls.method(at, node, heap.live_value(at, node, owner), last, given)
    if calls.wrapped_functions(at, root.thing):
        if is_pure(at, root):
            return apply(at, node, dotted, NOTHING, given)
        return calls.unread(at, node, given.every(), f"calls {last} through a library's decorator")
    if among(dotted, library.DYNAMIC):
        return calls.unread(at, node, given.every(), f"calls {last}", for_good=True)
    if dotted in _SPECIAL:
        return _SPECIAL[dotted](at, node, given)
    is_error = root.kind is Kind.CLASS and peek.derives(root.thing, BaseException)
    if (family := client_types.family(dotted)) and not is_error:
        return clients.function(at, node, family, last, given)
    if not (_is_known(dotted) or is_error) or _changes_arguments(dotted):
        return _foreign(at, node, dotted, NOTHING, given)
    return apply(at, node, dotted, NOTHING, given)


def class_method(at: Reading, node: ast.AST, root: Root, name: str, given: Arguments) -> Value:
    cls = root.thing
    if at.live.own.cls(cls) and not calls.only_computes(at, cls):
        at.give_up(node, heap.acts_unseen(cls))
    definer = next((base for base in peek.mro(cls) if name in peek.namespace(base)), cls)
    if at.live.own.cls(definer):  # an attribute that holds something to call
        return calls.call(at, node, heap.load(at, node, value_of(root), f".{name}"), given)
    dotted = f"{peek.class_name(definer)}.{name}"
    is_unbound = "method" not in peek.class_name(type(peek.lookup(cls, name))).replace(
        "method_d", ""
    )
    if not _is_known(dotted) or _changes_arguments(dotted) or (is_unbound and name not in _READS):
        return _foreign(at, node, dotted, NOTHING, given)
    return apply(at, node, dotted, NOTHING, given)


def method(at: Reading, node: ast.AST, owner: Value, name: str, given: Arguments) -> Value:
    kinds = {root.kind for root in owner.roots}
    if name in library.SENDS and not kinds <= {Kind.METRIC}:
        if at.shared in owner.roots or kinds & {Kind.UNKNOWN, Kind.OPAQUE, Kind.ITERATOR}:
            return calls.unread(
                at, node, given.every() | owner, f"calls {name} on what is not known"
            )
        return framework.send(at, node, owner, given)
    if kinds & {Kind.UNKNOWN, Kind.OPAQUE} or _WRITES_TO_ARGUMENT.match(name):
        return _foreign(at, node, name, owner, given)
    if name == "get" and given.first is not None:
        key = expressions.used(at, node, given.at(0))
        found = heap.load(at, node, owner, heap.item_field(given.first))
        at.may_raise(found.taint)
        return found.tainted(key.taint) | given.at(1, "default") | _rest(at, node, given, 2)
    if _only_reads(name, given) or kinds <= {Kind.HARMLESS, Kind.METRIC, Kind.MODEL}:
        return apply(at, node, name, owner, given)
    if name in CHANGES:
        return _change(at, node, owner, name, given)
    if at.shared in owner.roots:
        return calls.unread(at, node, given.every() | owner, f"calls {name} on what is not known")
    result = apply(at, node, name, owner, given)
    inside = heap.whole(at, node, owner)
    tables.changed(at, node, inside, result.taint)
    heap.store(
        at, node, inside, ANY_DEPTH, result, doubt=f"calls {name}, which may change its object"
    )
    return result


def _only_reads(name: str, given: Arguments) -> bool:
    """A DataFrame's `replace` and an array's `partition` share their names with a text's."""
    is_of_text = isinstance(given.first, ast.Constant) and type(given.first.value) in (str, bytes)
    is_in_place = "inplace" in given.keywords or (name == "partition" and not is_of_text)
    return name in _READS and not is_in_place


def _rest(at: Reading, node: ast.AST, given: Arguments, count: int) -> Value:
    is_plain = len(given.positional) <= count and not given.keywords and given.spread is None
    return NOTHING if is_plain else heap.whole(at, node, given.every())


def _change(at: Reading, node: ast.AST, owner: Value, name: str, given: Arguments) -> Value:
    if name == "append":
        added, result = given.every(), NOTHING
        at.may_raise(owner.taint)
    else:
        every = given.every()
        if name == "sort":
            added = apply(at, node, name, owner, given)
        else:
            added = expressions.used(at, node, every)
        result = heap.load(at, node, owner, ANY_FIELD) | added
        # Where an item goes, and what is left, may depend on those that are there.
        added = added.tainted(result.taint if name in _TAKES_ITEMS | {"pop", "remove"} else 0)
        at.may_raise(result.taint)
    if any(root.is_live or root is at.shared for root in owner.roots):
        names.share(at, node, added)
    tables.changed(at, node, owner, heap.taint_of(at, node, added))
    heap.store(at, node, owner, ANY_FIELD, added)
    return result


def apply(at: Reading, node: ast.AST, name: str, owner: Value, given: Arguments) -> Value:
    """What any library's function may do: look at all that it is given, and return parts of it."""
    last = name.rpartition(".")[2]
    is_quiet = among(name, library.HARMLESS) or last in (*library.LOG_LEVELS, "print")
    every = expressions.used(at, node, given.every() | owner)
    if not is_quiet and last != "cast":
        framework.check_streams(at, node, every)
    if _OUTPUTS & given.keywords.keys():
        _hand_over(at, node, last, heap.whole(at, node, given.every()), every)
    if not (is_quiet and last not in library.DEFERS) and last not in ("isinstance", "cast"):
        every |= _call_back(at, node, name, given, every)
    at.may_raise(every.taint)
    if is_quiet and last not in library.DEFERS and not name.startswith(("random", "numpy")):
        return value_of(at.make(node, Kind.HARMLESS), every.taint)
    if owner.places and all(root.kind is Kind.METRIC for root in owner.roots):
        return owner.tainted(every.taint)
    is_scalar = among(name, _HOLDS_NOTHING) and last not in ("cast", "mode", "median")
    kind = Kind.ITERATOR if among(name, _CONSUMED_BY_USE) else Kind.DATA
    is_file = not {"io", "_io"}.isdisjoint(name.split("."))
    root = at.make(node, kind, "defaultdict" if last == "defaultdict" else "stream" * is_file)
    heap.put(at, root, (ANY_DEPTH,), Value(every.taint) if is_scalar else every)
    is_new = is_scalar or among(name, _NEW | _LAZY) or name in _NEW_METHODS
    return value_of(root, every.taint) if is_new and last != "iter" else value_of(root) | every


def _call_back(at: Reading, node: ast.AST, name: str, given: Arguments, every: Value) -> Value:
    last = name.rpartition(".")[2]
    is_deferred = last in library.DEFERS or among(name, words("asyncio concurrent"))
    if is_deferred and every.has_kind(Kind.CLIENT):
        at.access(node).is_unread = True
        every = every.tainted(at.read(node, 0))
    direct = given.every()
    takes_function = is_deferred or last in ("map", "filter", "reduce", "starmap", "partial")
    function = given.keywords.get("key", given.at(0) if takes_function else NOTHING)
    if at.shared in function.roots or (
        takes_function and function.has_kind(Kind.CLIENT) and not is_deferred
    ):
        return calls.unread(at, node, every, f"gives {last} a function that is not known")
    classes = [root for root in every.roots if root.kind is Kind.CLASS and root in function.roots]
    if calls.are_inert(at, every) and all(calls.only_computes(at, root.thing) for root in classes):
        return every
    is_eager = among(name, _EAGER) or name in _EAGER_METHODS
    is_eager |= given.is_consumed and among(name, _LAZY)
    called = frozenset(p for p in direct.places if p[0].kind in calls.CALLABLE or p[0] in classes)
    if not called and not is_deferred and not takes_function:
        return every  # they are among the items
    if not is_eager:
        return calls.unread(at, node, every, f"gives {last} a function, which may run at any time")
    data = Value(every.taint, every.places - called)
    results = heap.holding(at, node, Kind.CONTAINER, data)

    def turn() -> None:
        offered = Arguments(spread=heap.whole(at, node, results))
        result = calls.call(at, node, Value(direct.taint, called), offered)
        heap.store(at, node, results, ANY_DEPTH, result)

    loops.repeat(at, node, lambda: heap.taint_of(at, node, results), turn)
    return heap.whole(at, node, results)


def _foreign(at: Reading, node: ast.AST, name: str, owner: Value, given: Arguments) -> Value:
    """It may change whatever it is given, however deep."""
    result = apply(at, node, name, owner, given)
    inside = heap.whole(at, node, given.every() | owner)
    last = name.rpartition(".")[2]
    if library.CHANGES_ARGUMENT.match(name.lstrip("_")):
        heap.store(at, node, given.at(0), ANY_FIELD, result)
        return result
    _hand_over(at, node, last, inside, result)
    if _is_known(name) and "." in name:
        return result
    return heap.holding(at, node, Kind.UNKNOWN, result) | result


def _hand_over(at: Reading, node: ast.AST, name: str, targets: Value, kept: Value) -> None:
    def has_code(root: Root) -> bool:
        cls = type(root.thing) if root.is_live else root.detail
        if root.kind is Kind.CLASS:
            return not calls.only_computes(at, root.thing) and at.live.own.cls(root.thing)
        return root.kind is Kind.INSTANCE and not at.live.has_only_inert_methods(cls)

    if targets.has_kind(*FAUST, Kind.CLIENT) or any(map(has_code, targets.roots)):
        calls.unread(at, node, targets, f"gives {name} an object whose methods it may call")
    heap.store(
        at, node, targets, ANY_DEPTH, kept, doubt=f"calls {name}, which may change its arguments"
    )


def _attribute_name(node: ast.AST) -> str | None:
    name = node.args[1] if isinstance(node, ast.Call) and len(node.args) > 1 else None
    return name.value if isinstance(name, ast.Constant) and type(name.value) is str else None


def _getattr(at: Reading, node: ast.AST, given: Arguments) -> Value:
    owner, default = given.at(0), given.at(2)
    if (name := _attribute_name(node)) is not None:
        return expressions.attribute(at, node, owner, name) | default
    if owner.has_kind(*FAUST, Kind.MODULE, Kind.CLASS, Kind.CLIENT):
        return calls.unread(at, node, given.every(), "computes the name of an attribute")
    every = expressions.used(at, node, given.every())
    for root in every.roots:
        if root.kind is Kind.INSTANCE:
            cls = type(root.thing) if root.is_live else root.detail
            every |= heap.shared(at, node) if at.live.contents(cls).is_changed else NOTHING
    return every


def _setattr(at: Reading, node: ast.AST, given: Arguments) -> Value:
    if (name := _attribute_name(node)) is not None:
        statements.set_attribute(at, node, given.at(0), name, given.at(2))
    elif given.at(0).has_kind(Kind.MODULE, Kind.CLASS):
        calls.unread(at, node, given.every(), "computes the name of an attribute")
    else:
        value = expressions.used(at, node, given.every())
        names.share(at, node, value)
        heap.store(at, node, given.at(0), ANY_FIELD, value)
    return NOTHING


def _next(at: Reading, node: ast.AST, given: Arguments) -> Value:
    result = apply(at, node, "builtins.next", NOTHING, given)
    heap.store(at, node, given.at(0), ANY_FIELD, Value(result.taint))
    return result


def _type(at: Reading, node: ast.AST, given: Arguments) -> Value:
    return value_of(at.make(node, Kind.BOUND), given.every().taint)


_SPECIAL: dict[str, Callable[[Reading, ast.AST, Arguments], Value]] = {
    "builtins.getattr": _getattr,
    "builtins.setattr": _setattr,
    "builtins.delattr": _setattr,
    "builtins.next": _next,
    "builtins.anext": _next,
    "builtins.type": _type,
    "builtins.super": lambda at, node, given: calls.unread(at, node, NOTHING, "keeps a super()"),
    "faust.streams.current_event": lambda at, node, given: framework.current_event(at, node),
}
