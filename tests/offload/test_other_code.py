"""Python and other libraries cannot tell a proxy from an array, and nothing that they keep goes stale.

Each program starts with `a`, whose values are only on the GPU, and must leave `r` as it would without gonogo.
"""

import pickle
import sys
import textwrap
from pathlib import Path

import pytest

from gonogo.offload import loading
from tests.offload.running import DEVICES, assert_same, offloading, run

START = "a = np.ones((200, 200)) * np.arange(200)\n"
PROGRAMS = {
    "types": """
        import collections.abc
        r = [isinstance(a, np.ndarray), isinstance(a, collections.abc.Hashable), type(a) is np.ndarray]
        r += [list(map(type, [a])), a.base is None, a[1:].base is a, a.flags.owndata, np.asarray(a) is a]
        r += [sys.getsizeof(a), repr(a), f"{a[1, :3]}", "%s" % a[0, :2], len(a), 3 in a, a.item(5)]
        r += [sum(a[1]), max(a[2]), [x[1] for x in a]]
    """,
    "attributes": """
        b = a + 1j
        b.real = 2
        b.imag[0] = 3
        b.shape = (100, 400)
        a.flags.writeable = False
        try:
            a += 1
        except ValueError as error:
            r = [str(error), b, a.imag, a.mT + 1]
        a.setflags(write=True)
        a += 1
        c = a * 2
        c.resize(201, 200, refcheck=False)
        r += [a, c + 1]
    """,
    "buffers": """
        import hashlib, io
        view = memoryview(a)
        a += 1
        (file := io.BytesIO()).write(a)
        r = [view[0, 1], hashlib.md5(a).hexdigest(), bytes(a[0]), len(file.getvalue())]
        io.BytesIO(bytes(8)).readinto(a)
        r += [a * 2, view[0, 0]]
    """,
    "an address": """
        import ctypes
        address = a.ctypes.data
        a += 1
        first = ctypes.c_double.from_address(address).value
        ctypes.memset(address, 0, 80)
        r = first, a.sum()
    """,
    "a memory map and shared memory": """
        import tempfile
        from multiprocessing.shared_memory import SharedMemory
        with tempfile.NamedTemporaryFile() as file:
            mapped = np.memmap(file.name, float, "w+", shape=a.shape)
            mapped[:] = a
            mapped += a
            plain = np.asarray(mapped)
            plain *= a
            r = [np.fromfile(file.name)]
        memory = SharedMemory(create=True, size=a.nbytes)
        shared = np.ndarray(a.shape, float, memory.buf)
        np.add(a, 1, out=shared)
        r.append(bytes(memory.buf[:16]))
        memory.buf[:8] = bytes(8)
        r.append(shared + a)
        del shared
        memory.close(), memory.unlink()
    """,
    "subclasses": """
        class Tagged(np.ndarray):
            def doubled(self):
                return 2 * self
        tagged, masked = a.view(Tagged), np.ma.masked_less(a, 3, copy=False)
        a += 1
        square = np.matrix(a) * a
        r = [type(tagged.doubled()).__name__, np.array(tagged), (masked + a).sum(), (a * masked).count()]
        r.append(np.array(square))
    """,
    "a class with operators": """
        class Field:
            __array_priority__ = 1
            def __init__(self, values):
                self.values = values
            def __add__(self, other):
                return Field(self.values + other)
            def __rmul__(self, other):
                return Field(other * self.values)
            def __array__(self, dtype=None, copy=None):
                return self.values
        r = [np.sin(a * (Field(a) + a)) + 0, np.array(Field(a)) * 2]
    """,
    "containers and copies": """
        import collections, copy, dataclasses, pickle, random
        @dataclasses.dataclass
        class State:
            u: np.ndarray
        Pair = collections.namedtuple("Pair", "x y")
        state, many = State(a), [a, a + 1, a + 2]
        random.Random(1).shuffle(many)
        content = pickle.dumps({"s": state, "a": a, "b": a})
        others = copy.deepcopy(state), pickle.loads(content), dataclasses.replace(state)
        a += 1
        r = [others[0].u, others[1]["s"].u, others[1]["a"] is others[1]["b"], others[2].u is a, Pair(a, 1).x is a]
        r += [*many, any(x is a for x in many), np.mean(collections.deque(many), 0), copy.copy(a)]
    """,
    "kept by SciPy": """
        import scipy.sparse
        from scipy.interpolate import RegularGridInterpolator
        values = a.ravel()
        matrix = scipy.sparse.csr_matrix((values, np.arange(40_000) % 200, np.arange(0, 40_001, 200)))
        table = RegularGridInterpolator((np.arange(200), np.arange(200)), a)
        a *= 3
        r = [matrix.sum(), table([1.5, 2.5])]
        matrix.data[:] += 1
        matrix.data = matrix.data * a.ravel()
        r += [a + 1, matrix @ a[0], matrix @ a]
    """,
    "callbacks": """
        from scipy.integrate import solve_ivp
        from scipy.optimize import minimize
        solved = solve_ivp(lambda t, y, rate: -rate * y, (0, 0.01), a.ravel(), args=(a.ravel() / 100,))
        def loss(p):
            return ((a - p[0]) ** 2).mean()
        r = [solved.y[:, -1] + 0, minimize(loss, [0.0], method="Nelder-Mead").x.round(2)]
        r.append(np.fromfunction(lambda i, j: a + i, a.shape))
    """,
    "pandas": """
        import pandas as pd
        frame = pd.DataFrame(a, copy=False)
        a += 1
        table = pd.DataFrame({"x": a.ravel() * 2})
        table["y"] = a.ravel() + 1
        table.loc[a.ravel() > 100, "y"] = 0
        r = [frame.sum().sum(), (table.x * a.ravel()).sum(), table[a.ravel() > 5].y.mean()]
        r.append((a.ravel() + table.y).to_numpy().copy())
    """,
    "Matplotlib and Pillow": """
        from matplotlib.figure import Figure
        from PIL import Image
        axes = Figure().subplots()
        image, (line,) = axes.imshow(a), axes.plot(a[3])
        a += 1
        r = [image.get_array().sum(), line.get_ydata().copy(), Image.fromarray(a.astype(np.uint8)).tobytes()]
        r += [each.size for each in map(Image.fromarray, [a.astype(np.uint8)])]
    """,
    "h5py": """
        import io
        with h5py.File(io.BytesIO(), "w") as file:
            file["a"] = a
            file["a"][1:] = (a * 2)[1:]
            file["a"].read_direct(a)
            r = a + file["a"][:]
    """,
    "Numba": """
        import numba
        weights = a + 1
        @numba.njit
        def add(x):
            for k in range(len(x)):
                x[k, 0] += weights[k, 1]
            return x
        square = numba.njit(lambda x: x * x)
        r = add(a) is a, square(a * 2), a + 1
    """,
    "threads": """
        from concurrent.futures import ThreadPoolExecutor
        def work(k):
            a[k::4] += np.sin(a[k::4])
            return (a[k::4] * 2).sum()
        with ThreadPoolExecutor(4) as pool:
            r = [list(pool.map(work, range(4))), pool.submit(np.negative, a).result()]
        r.append(a + 1)
    """,
    "frames": """
        import logging, warnings
        class Base:
            def size(self, x):
                return x.size
        class Derived(Base):
            def size(self, x):
                __own = super().size(x + 1)
                return __own, sorted(locals()), eval("(x * 2).sum()")
        records = []
        (log := logging.Logger("log")).addFilter(records.append)
        (log
            .warning("%s", a.sum()))
        with warnings.catch_warnings(record=True, action="always") as caught:
            small = np.zeros(3)
            small = 1 / small
            small[0] = np.log(a[0, 0])
            np.modf(a)[0][:2, 0] /= 0
        r = [Derived().size(a), records[0].lineno, records[0].funcName]
        r += [(each.filename, each.lineno) for each in caught]
    """,
    "tracebacks": """
        import traceback
        r = []
        failing = lambda: a[300], lambda: a[[300]], lambda: a + a[1:], lambda: a.reshape(7), lambda: a.T.dot(a[1:])
        for fail in (*failing, lambda: a(), lambda: a.__iadd__("x")):
            try:
                fail()
            except Exception:
                r.append(traceback.format_exc())
        try:
            a[1:] += a
        except ValueError:
            r.append(traceback.format_exc())
    """,
    "a line that has run without hooks": """
        from PIL import Image
        def area(x):
            return Image.fromarray((x * 2).astype(np.uint8)).size, x[1:].sum(), type(x)
        r = [area(np.ones((2, 2))) for _ in range(300)][-1:] + [area(a)]
    """,
    "views that code without hooks has taken": """
        from concurrent.futures import ThreadPoolExecutor
        b, c, d = (np.stack([a, a]) + k for k in range(3))
        exec("b[1][7] = 1000.0")
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda pair: np.add(pair[0], 1, out=pair[1]), zip(c, d)))
            r = list(pool.map(lambda row: sum(c[0, row, k] for k in range(200)), range(9)))
        r += [b + 1, d + 1]
    """,
    "kept by NumPy": """
        b, c, d = a * np.nan, a + 1, np.concatenate([a, a])
        np.nan_to_num(b, 0)
        (edges := np.empty(1, object))[0] = a[0]
        for part in (*edges, *np.array([c.ravel(), d.ravel()], dtype=object)):
            part += 5
        del edges, part
        r = a + 1, b + 1, c + 1, d + 1
    """,
    "arrays that were changed and dropped": """
        r = []
        for change in ("b.flags.writeable = False", "b.setflags(write=False)", "b.shape = -1", "r.append(b[1, 1])"):
            b = a + 1
            exec(change)
            del b
            r += [(c := a + 2).flags.writeable, c]
    """,
    "identity": """
        import pickle, types, weakref
        loaded = pickle.loads(pickle.dumps([a, types.SimpleNamespace(u=a)]))
        (cache := weakref.WeakValueDictionary())["a"] = a
        def is_array(x):
            return type(x) == np.ndarray
        r = loaded[0] is loaded[1].u, weakref.ref(a)() is a, len(cache), [is_array(x) for x in [1] * 150 + [a]][-1]
    """,
    "made read-only after a loop": """
        r = [sum(a[k % 200, 1] for k in range(2000))]
        a.flags.writeable = False
        for k in range(300):
            try:
                a[0, 0] = 5
            except ValueError:
                r.append(k)
    """,
    "other ways to reach C": """
        import collections, functools, scipy.sparse
        import numba
        first = numba.njit(lambda x, y=0: x[0][1])
        def passing(f, *arguments):
            return f(*arguments)
        class Field:
            def first(self, default=first(a)):
                return first(a) + default
        r = [passing(abs, 1) for _ in range(150)] + [passing(first, a), Field().first()]
        r += [first(collections.namedtuple("Pair", "u v")(a[1], a[2])), functools.partial(first, y=a)(a)]
        r += [functools.reduce(first, [a, a]), len(b"".join(row for row in a))]
        matrix, index = scipy.sparse.eye_array(a.size, format="csr"), np.arange(a.size)
        matrix[index, index] += a.ravel()
        r.append(matrix.sum())
    """,
    "recursion with hooks": """
        def nested(inner):
            return lambda: (a * 2)[1, 1] + inner()
        r = int
        for _ in range(600):
            r = nested(r)
        r = r()
    """,
    "deep recursion": """
        def depth(n):
            return a.sum() if n == 0 else depth(n - 1)
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(200_000)
        r = depth(100_000)
        sys.setrecursionlimit(before)
    """,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_program_cannot_tell(name, device):
    variables = {"sys": sys} | ({"h5py": pytest.importorskip("h5py")} if name == "h5py" else {})
    source = START + textwrap.dedent(PROGRAMS[name])
    expected = run(source, variables, hooks=False)["r"]
    with offloading(device) as session:
        assert_same(run(source, variables)["r"], expected, 1000, normwise=True)
    assert session.operations


def test_cloudpickle_gets_the_code_as_it_was_written():
    import cloudpickle

    with offloading():
        content = cloudpickle.dumps(run(START + "def f(x):\n    return [(a * x).sum() for _ in range(2)]")["f"])
    assert b"gonogo" not in content and pickle.loads(content)(2) == [2 * 200 * 199 * 100] * 2


@pytest.mark.parametrize("name", ["argparse", "dataclasses", "enum", "statistics", "traceback", "typing"])
def test_any_python_compiles_with_hooks_and_each_function_knows_its_original(name):
    from gonogo.offload import rewriting

    source = Path(__import__(name).__file__).read_bytes()
    code = loading.compiled(source, compile(source, name, "exec"))
    originals = {rewriting.original(each) for each in rewriting.nested(code)}
    assert originals == set(rewriting.nested(compile(source, name, "exec")))
