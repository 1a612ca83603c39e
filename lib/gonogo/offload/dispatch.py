"""The hooks: each operation goes to the GPU if it is on the list and placement admits it, and otherwise to NumPy."""

import ctypes
import operator
import sys
from functools import lru_cache, partial
from threading import get_ident
from time import perf_counter
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
)
from typing import Any

import numpy as np

from gonogo.harness.limits import is_out_of_memory
from gonogo.offload import borders, checking, placement, sites
from gonogo.offload.borders import Lending, arrays_in
from gonogo.offload.operations import Operation, find, indexing, random, reductions, shapes, signals, sorting, sparse  # noqa: F401
from gonogo.offload.proxy import BASIC, FUNCTIONS, PROXIES, Proxy, host_of, lend, pin, view_of
from gonogo.offload.session import StaysOnCpu, lock, session
from gonogo.offload.sites import Line, Site, Thunk, hooks

_ARRAYS = PROXIES | {np.ndarray}
_BOUND = MethodType, BuiltinFunctionType
_NUMPYS_ERRORS = TypeError, ValueError, LookupError, ArithmeticError, AttributeError, NotImplementedError, Warning
_MAY_WRITE = "overwrite", "copy"


def call(site: Site, function: Any, /, *arguments: Any, **keywords: Any) -> Thunk:
    if (kind := type(function)) is not FunctionType and kind is not type:
        owner = getattr(function, "__self__", None) if kind in _BOUND else None
        if type(owner) in PROXIES and function.__func__ in FUNCTIONS:
            function, arguments = FUNCTIONS[function.__func__], (owner, *arguments)
        elif type(owner) is np.ndarray or type(owner) in random.GENERATORS:
            function, arguments = getattr(type(owner), function.__name__), (owner, *arguments)
        elif owner is not None and function.__name__ == "dot" and sparse.is_compressed(owner) and len(arguments) == 1:
            return _dispatch(
                site,
                sparse.product,
                (owner, *arguments),
                keywords,
                operator.matmul if np.ndim(host_of(arguments[0])) else None,
            )
        elif function is abs or function is operator.abs:
            function = operator.abs
            return _dispatch(site, function, arguments, keywords)
        elif borders.takes_proxies(function):
            return partial(operator.call, function, *arguments, **keywords)
    elif borders.takes_proxies(function):
        return partial(operator.call, function, *arguments, **keywords)
    elif function is type and len(arguments) == 1 and type(arguments[0]) in PROXIES:
        site.watch()
        return [np.ndarray].pop
    elif function is map and arguments:
        mapped = arguments[0] if borders.takes_proxies(arguments[0]) else partial(_call_for_map, site, arguments[0])
        return partial(map, mapped, *arguments[1:], **keywords)
    return _dispatch(site, function, arguments, keywords)


def _call_for_map(site: Site, function: Any, /, *arguments: Any) -> Any:
    return result(site, call(site, function, *arguments)())


def operate(site: Site, function: Any, first: Any, /, *second: Any) -> Thunk:
    kind = type(first)
    if kind is Proxy and function is operator.getitem and get_ident() == session.thread:  # a slice must be quick
        key = second[0]
        if not first._allocation.on_host and (
            type(key) is slice or (type(key) is tuple and slice in map(type, key) and BASIC.issuperset(map(type, key)))
        ):
            try:
                view = first._host[key]
            except _NUMPYS_ERRORS:
                return partial(function, first._host, key)
            site.watch()
            return [view_of(first, view)].pop
    elif kind not in _ARRAYS:
        if (
            not second
            or (type(second[0]) not in _ARRAYS and type(second[0]) is not tuple)
            or borders.holds_proxies(first)
        ):
            return partial(function, first, *second)
        if sparse.is_compressed(first) and (
            function is operator.matmul or (function is operator.mul and kind.__name__.endswith("matrix"))
        ):
            return _dispatch(site, sparse.product, (first, *second), {}, function)
        if function is operator.getitem:
            return _to_other_code(site, function, (first, *second), {})
    return _dispatch(site, function, (first, *second), {})


def store(site: Site, function: Any, value: Any, owner: Any, key: Any) -> Thunk:
    if function is operator.setitem and type(owner) in _ARRAYS:
        return _dispatch(site, function, (owner, key, value), {})
    if type(owner) in PROXIES or borders.holds_proxies(owner):
        return partial(function, owner, key, value)
    return _to_other_code(site, function, (owner, key, value), {})


def result(site: Site, value: Any) -> Any:
    """Takes back what was lent, and adopts large new arrays."""
    if timing := site.timing:
        (reason, start, operations), site.timing = timing, None
        reason += "" if operations == session.operations else " (its time includes your code that it calls)"
        site.line.cpu_s[reason] += perf_counter() - start
    if (kind := type(value)) is Proxy or not (
        kind is np.ndarray or kind is list or kind is dict or isinstance(value, tuple)
    ):
        return value
    holder = [value]
    del value
    if borders.claim_all(holder, may_adopt=get_ident() == session.thread):
        site.watch()
    return holder[0]


def returned(site: Site, value: Any, to_numpy: bool) -> Any:
    """A function that other code has called gives it real arrays."""
    if not session.has_proxies or not (arrays := arrays_in([value], [])):
        return value
    caller = sys._getframe(1).f_back
    if caller and not to_numpy and id(caller.f_code) in sites.rewritten:
        return value
    site.watch()
    return borders.lent_for_good(value) if any(type(each) in PROXIES for each in arrays) else value


def method(frame: FrameType, function: Any, arguments: tuple, keywords: dict, fallback: Any = None) -> Any:
    """A proxy's own method, called by code without hooks. Only the user's code is given more proxies."""
    if (line := sites.line_of(frame)) is None:
        operation = find(function)
        found = _on_cpu(fallback or function, operation, arguments, keywords)()
        return borders.reclaim(found) if operation and operation.writes and type(found) is np.ndarray else found
    site = line.stand_in
    thunk = _dispatch(site, function, arguments, keywords, fallback)
    if type(thunk) is Lending:
        thunk = partial(FunctionType(_calling_from(line), frame.f_globals), thunk)
    holder = [thunk]
    del thunk  # its loans must end with the call
    return result(site, holder.pop()())


@lru_cache(1024)
def _calling_from(line: Line) -> CodeType:
    """Of a function that calls a thunk from what seems to be the user's line, which NumPy's warnings then name."""
    code = (lambda thunk: thunk()).__code__
    return code.replace(co_filename=line.file, co_firstlineno=line.number, co_name=sites.STAND_IN_FRAME)


def _dispatch(site: Site, function: Any, arguments: tuple, keywords: dict, fallback: Any = None) -> Thunk:
    """`fallback` is what does the same on the CPU, if the function itself does not."""
    if (operation := find(function)) is None:
        return _to_other_code(site, fallback or function, arguments, keywords)
    arrays = arrays_in(arguments, [])
    if keywords:
        arrays_in(keywords.values(), arrays)
    proxies = [each for each in arrays if type(each) is not np.ndarray]
    if not (proxies or operation.creates or function is sparse.product or operation.size is sparse.size_of):
        product = 1
        for array in arrays:
            product *= array.size
        if product < session.large or not arrays:
            return partial(fallback or function, *arguments, **keywords)
    if get_ident() == session.thread:
        with lock:
            try:
                found = operation.shortcut(*arguments, **keywords) if operation.shortcut else NotImplemented
                if found is NotImplemented:
                    return [_offload(site, function, operation, arguments, keywords, arrays, proxies)].pop
                if type(found) in PROXIES and found.size >= session.small:
                    site.watch()
                return [found].pop
            except StaysOnCpu as stay:
                reason = str(stay)
            except Exception as error:
                reason = _reason(error, function)
        if reason:
            site.timing = reason, perf_counter(), session.operations
    return _on_cpu(fallback or function, operation, arguments, keywords)


def _offload(
    site: Site, function: Any, operation: Operation, arguments: tuple, keywords: dict, arrays: list, proxies: list
) -> Any:
    size = operation.size(*arguments, **keywords) if operation.size else max((each.size for each in arrays), default=0)
    if size >= session.small:
        site.watch()
    if not operation.run:
        raise StaysOnCpu(operation.why_not or _not_listed(function) if size >= session.large and arrays else "")
    uploads = len(proxies) < len(arrays) and any(
        type(each) is np.ndarray and each.size >= session.large for each in arrays
    )
    written = arguments[0] if operation.writes else keywords.get("out") if keywords else None
    if type(written) is tuple:
        written = written[0]
    enters = placement.admit(site.line, size, proxies, uploads, written)
    if not session.device.is_ours():
        raise StaysOnCpu("the program's own CuPy code has chosen another stream or GPU")
    session.saved_ns = 0
    if session.check and type(arguments[0] if arguments else None) not in random.GENERATORS:
        found = checking.checked(site.line, operation.run, function, arguments, keywords, proxies)
    else:
        found = operation.run(*arguments, **keywords)
    session.operations += 1
    made = found if type(found) is Proxy else written if type(written) in PROXIES else borders.first_proxy(found)
    placement.book(site.line, enters, size, proxies, None if made is None else made._allocation)
    if type(found) is Proxy and found._host.size >= session.small and found._host.ndim:
        return found
    return _delivered(found, proxies)


def _delivered(found: Any, given: list) -> Any:
    """A small result comes back at once, as a real array or a scalar."""
    if isinstance(found, tuple | list):
        parts = [_delivered(part, given) for part in found]
        return found._make(parts) if hasattr(found, "_make") else type(found)(parts)
    if type(found) is not Proxy or (found.size >= session.small and found.ndim) or any(found is each for each in given):
        return found
    found._allocation.to_host()
    return found._host if found.ndim else found._host[()]


def _reason(error: Exception, function: Any) -> str:
    """An error that is not of a kind that NumPy might raise too is a fault, and is not hidden."""
    if is_out_of_memory(error):
        return "it does not fit in the GPU's memory"
    if not isinstance(error, _NUMPYS_ERRORS + (session.device.refusals if "device" in vars(session) else ())):
        raise error
    message = " ".join(str(error).split())[:80]
    return f"this use of {_name(function)} is not on the list ({type(error).__name__}: {message})"


def _on_cpu(function: Any, operation: Operation | None, arguments: tuple, keywords: dict) -> Thunk:
    reads = operation.reads if operation and not any(name.startswith(_MAY_WRITE) for name in keywords) else 0
    if function is operator.setitem and type(arguments[2]) in PROXIES:
        arguments = (*arguments[:2], lend(arguments[2], only_to_read=True))
    if (
        function is operator.setitem
        and type(arguments[0]) is Proxy
        and arguments[0]._allocation.on_host
        and get_ident() == session.thread
    ):
        indexing.note_small_access(arguments[0])
    return Lending.of(function, arguments, keywords, reads)


def _to_other_code(site: Site, function: Any, arguments: tuple, keywords: dict) -> Thunk:
    arrays = arrays_in((*arguments, *keywords.values()), [])
    proxies = [each for each in arrays if type(each) is not np.ndarray]
    is_numpys = type(function) is type(np.sum) or type(function) is MethodDescriptorType  # these take a proxy too
    if proxies or (arrays and session.has_proxies and not is_numpys):
        site.watch()
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        for proxy in proxies:  # C code may keep the address
            pin(proxy)
    if get_ident() == session.thread and (
        not arrays or not is_numpys or any(each.size >= session.large for each in arrays)
    ):
        site.timing = _not_listed(function), perf_counter(), session.operations
    return (
        Lending.of(function, arguments, keywords)
        if proxies
        else partial(operator.call, function, *arguments, **keywords)
    )


def _name(function: Any) -> str:
    return getattr(function, "__qualname__", None) or getattr(function, "__name__", None) or type(function).__name__


def _not_listed(function: Any) -> str:
    return f"{_name(function)} is not on the list"


hooks.call, hooks.operate, hooks.store = call, operate, store
hooks.result, hooks.returned, hooks.method = result, returned, method
