"""Seeded random computations. One recipe runs on NumPy arrays, as the reference, or on nodes, as a graph."""

import math

import numpy as np
from scipy import linalg, special

from sievewalk.graph import Node, arrays, constant, loops, ops, variable
from sievewalk.graph.node import broadcast

# On both sides of the sizes at which the scheduler changes its mind.
LENGTHS = [1, 2, 3, 4, 5, 7, 16, 17, 64, 65]
LARGEST = 1500
# Floats are compared only with this, so that rounding never decides a branch.
THRESHOLD = 0.1372


def kind(value):
    return value.dtype if isinstance(value, Node) else {"f": float, "i": int, "b": bool}[value.dtype.kind]


def _fits(*shapes):
    try:
        return math.prod(np.broadcast_shapes(*shapes)) <= LARGEST
    except ValueError:
        return False


def _twice_and_flag(batch):
    return [2 * batch, batch > THRESHOLD]


class Recipe:
    """Grows a pool of values. Its choices depend only on the seed and on shapes and types."""

    def __init__(self, seed, pool, *, symbolic, smooth=False, depth=0):
        self.rng, self.pool = np.random.default_rng(seed), list(pool)
        self.symbolic, self.smooth, self.depth = symbolic, smooth, depth

    def grow(self, steps):
        moves = [self.elementwise] * 4 + [self.index, self.reduce] * 2
        moves += [self.choose, self.move, self.join, self.scatter, self.product, self.write, self.triangular]
        moves += [self.loop] * (2 - self.depth) + ([] if self.smooth else [self.callback])
        for _ in range(steps):
            for value in self.one_of(moves)():
                if 0 < value.size <= LARGEST:
                    self.pool.append(value if self.symbolic else np.asarray(value))
        return self

    def one_of(self, options):
        return options[self.rng.integers(len(options))]

    def either(self, on_nodes, on_arrays, *arguments):
        return on_nodes(*arguments) if self.symbolic else np.asarray(on_arrays(*arguments))

    def apply(self, op, *operands):
        function = getattr(np, op, None) or getattr(special, op)
        return self.either(lambda *each: ops.apply(op, *each), function, *operands)

    def data(self, shape, dtype=float):
        values = random_values(self.rng, shape, dtype)
        values = self.one_of([values, np.asfortranarray(values), np.flip(values)]).reshape(shape)
        return constant(values) if self.symbolic else values

    def cast(self, value, dtype):
        if kind(value) is float and dtype is not float:
            value = value > THRESHOLD if dtype is bool else value * 2.7183 + THRESHOLD
        return self.either(ops.cast, np.ndarray.astype, value if self.symbolic else np.asarray(value), dtype)

    def pick(self, dtype=None, suits=lambda value: True, shape=()):
        """A recent value that suits, or else data of the shape."""
        found = [each for each in self.pool if suits(each)]
        value = found[-min(self.rng.geometric(0.3), len(found))] if found else self.data(shape)
        return value if dtype is None else self.cast(value, dtype)

    def partner(self, *others, dtype=None):
        shapes = [each.shape for each in others]
        if self.rng.random() < 0.2:
            shape = tuple(self.one_of([1, length, length]) for length in np.broadcast_shapes(*shapes))
            return self.data(shape, dtype or float)
        return self.pick(dtype, lambda value: _fits(value.shape, *shapes))

    def shaped(self, shape, dtype):
        """Entries of a recent value, in this shape."""
        value = self.pick(dtype)
        if value.shape == shape:
            return value
        flat = self.either(arrays.ravel, np.ravel, value)
        return flat[np.arange(math.prod(shape)).reshape(shape) % value.size]

    def elementwise(self):
        first = self.pick()
        if kind(first) is float:
            if self.rng.random() < 0.4:
                op = self.one_of(["sin", "tanh", "arctan", "expit", "negative", "exp", "log1p", "sqrt"])
                safe = 1 / (1 + first * first) if op in ("exp", "log1p", "sqrt") else first
                return [self.apply(op, safe)]
            op = self.one_of(["add", "subtract", "multiply", "multiply", "maximum", "logaddexp", "divide"])
            second = self.partner(first)
            return [self.apply(op, first, 1.0 + second * second if op == "divide" else second)]
        if self.rng.random() < 0.3:
            return [self.one_of([~first, self.cast(first, self.one_of([float, int, bool]))])]
        options = ["bitwise_and", "bitwise_or", "bitwise_xor", "less", "less_equal", "equal"]
        options += ["add", "subtract", "minimum", "maximum"] if kind(first) is int else []
        return [self.apply(self.one_of(options), first, self.partner(first, dtype=kind(first)))]

    def choose(self):
        first = self.pick()
        second = self.partner(first)
        return [self.either(ops.where, np.where, self.partner(first, second, dtype=bool), first, second)]

    def position(self, length, shape):
        """An index that differs between chains, and may be out of range before it is clamped."""
        index = self.shaped(shape, int)
        if not self.symbolic:
            return np.clip(index, 0, length - 1)
        return ops.clip(index, 0, length - 1) if index.is_constant else index

    def index(self):
        source = self.pick(suits=lambda value: value.ndim, shape=(5,))
        shape, key = self.one_of([(), (3,), (6,), (2, 3), (20,)]), []
        for length in source.shape:
            start = int(self.rng.integers(length))
            known = [slice(None), slice(start, None), slice(start, None, -1), slice(None, None, 2), ~start]
            known.append(self.rng.integers(-length, length, shape))
            key.append(self.position(length, shape) if self.rng.random() < 0.3 else self.one_of(known))
        variant = self.rng.integers(6)
        if variant == 0:
            key.insert(self.rng.integers(len(key) + 1), None)
        elif variant == 1:
            key[0] = Ellipsis
        elif variant == 2:
            key = [self.rng.random(source.shape[0]) < 0.7]
        return [source[tuple(key)]]

    def move(self):
        source = self.pick()
        order = self.rng.permutation(source.ndim).tolist()
        shape = self.one_of([(source.size,), (*source.shape, 1), source.shape[::-1]])
        wider = (self.one_of(LENGTHS[:6]), *source.shape[-3:]) if source.ndim < 3 else source.shape
        return self.one_of(
            [
                lambda: [self.either(arrays.transpose, np.transpose, source, order)],
                lambda: [
                    self.either(arrays.reshape, np.reshape, source, shape[:4] if len(shape) < 5 else -1)
                ],
                lambda: [self.either(broadcast, np.broadcast_to, source, wider)],
            ][:: 1 if source.ndim < 4 else 3]
        )()

    def join(self):
        first = self.pick(suits=lambda value: value.ndim < 4)
        pieces = [first] + [self.shaped(first.shape, kind(self.pick())) for _ in range(self.rng.integers(3))]
        axis = int(self.rng.integers(max(first.ndim, 1)))
        if first.ndim and self.rng.random() < 0.4:
            return [self.either(arrays.concatenate, np.concatenate, pieces, axis)]
        if self.rng.random() < 0.5:
            return [self.either(arrays.stack, np.stack, pieces, axis)]
        flat = [first, self.pick(), self.pick()]
        return [self.either(arrays.flatten, lambda each: np.concatenate(each, axis=None), flat)]

    def write(self):
        target = self.pick(suits=lambda value: value.ndim, shape=(5,))
        key = self.one_of([0, slice(1, None), slice(None, None, 2), (..., -1)])
        entries = self.shaped(np.empty(target.shape)[key].shape, kind(target))

        def on_arrays(*_):
            copy = target.copy()
            copy[key] = entries
            return copy

        return [self.either(arrays.replace, on_arrays, target, key, entries)]

    def scatter(self):
        values = self.pick(self.one_of([float, float, int]))
        shape = tuple(self.one_of(LENGTHS[:8]) for _ in range(self.rng.integers(1, 3)))
        indices = [
            self.position(length, values.shape)
            if self.rng.random() < 0.4
            else self.rng.integers(length, size=values.shape[self.rng.integers(2) :])
            for length in shape
        ]
        if values.ndim and self.rng.random() < 0.4:
            shape, indices[-1] = (*shape[:-1], values.shape[-1]), np.arange(values.shape[-1])

        def on_arrays(*_):
            total = np.zeros(shape, values.dtype)
            np.add.at(total, tuple(np.broadcast_to(each, values.shape) for each in indices), values)
            return total

        return [self.either(arrays.scatter_add, on_arrays, values, indices, shape)]

    def reduce(self):
        source = self.pick(suits=lambda value: value.ndim, shape=(5,))
        axes = tuple(axis for axis in range(source.ndim) if self.rng.random() < 0.6)
        keep = bool(self.rng.integers(2))
        others = {float: ["add", "multiply", "add_logs"], int: [], bool: ["bitwise_or", "bitwise_and"]}
        extremes = [] if kind(source) is bool else ["maximum", "minimum"]
        op = self.one_of(["add", *extremes, *others[kind(source)]])
        if op in ("multiply", "add_logs"):
            source = 1 + self.apply("sin", source) / (source.size + 1 if op == "multiply" else 2)
        if self.symbolic:
            result = arrays.reduce(op, source, axes, keepdims=keep)
        elif op == "add_logs":
            result = np.log(source).sum(axes, keepdims=keep)
        else:
            result = getattr(np, op).reduce(source, axes, keepdims=keep)
        return [result / math.sqrt(source.size // result.size) if op.startswith("add") else result]

    def product(self):
        left = self.pick(float, lambda value: 0 < value.ndim < 4, (5,))
        right = self.shaped((left.shape[-1], *self.one_of([(), (2,), (6,), (18,)])), float)
        return [self.apply("tanh", (left @ right) / left.shape[-1])]

    def triangular(self):
        size = self.one_of([1, 2, 3, 6])
        root = self.apply("tanh", self.shaped((size, size), float))
        matrix = root @ self.either(arrays.transpose, np.transpose, root) + np.eye(size)
        factor = self.either(arrays.cholesky, np.linalg.cholesky, matrix)
        right = self.shaped((size, *self.one_of([(), (1,), (5,)])), float)
        solve = lambda *both: linalg.solve_triangular(*both, lower=True)  # noqa: E731
        return [factor, self.either(arrays.solve_lower, solve, factor, right)]

    def callback(self):
        source, enabled = self.pick(float), self.shaped((), bool)
        if not self.symbolic:
            return [each * enabled for each in _twice_and_flag(source)]
        results = [(source.shape, float), (source.shape, bool)]
        return loops.callback(_twice_and_flag, [source], results, enabled)

    def loop(self):
        state = [self.pick() for _ in range(self.rng.integers(1, 4))]
        state += [self.shaped(state[0].shape, kind(state[0]))] * int(self.rng.integers(2))
        seed, length = self.rng.integers(2**32), self.one_of([1, 2, 3, 5])
        outer, condition = [self.pick() for _ in range(2)], self.shaped((), bool)

        def step(counter, old):
            pool = [*outer, counter if self.symbolic else np.asarray(counter), *old]
            inner = Recipe(seed, pool, symbolic=self.symbolic, smooth=self.smooth, depth=self.depth + 1)
            inner.grow(3)
            new = []
            for each in old:
                alike = [other for other in old if (other.shape, kind(other)) == (each.shape, kind(each))]
                fresh = inner.shaped(each.shape, kind(each))
                bounded = inner.apply("sin", fresh + each) if kind(each) is float else fresh
                new.append(inner.one_of([bounded, bounded, fresh, inner.one_of(alike)]))
            output = inner.one_of([inner.pick(), new[0], old[0]])
            return (new if self.symbolic else [np.asarray(each) for each in new]), output

        def advance(counter, old):
            return step(counter, old)[0]

        def proceed(now):
            return Recipe(seed, now, symbolic=self.symbolic).shaped((), bool)

        form = self.one_of(["scan", "repeat"] + ([] if self.smooth else ["while", "when"]))
        if not self.symbolic:
            outputs = []
            for counter in range(int(condition) if form == "when" else length):
                if form == "while" and not proceed(state):
                    break
                state, output = step(counter, state)
                outputs.append(output)
            return state + ([np.stack(outputs)] if form == "scan" and output.ndim < 4 else [])
        if form == "scan":
            state, stack = loops.scan(step, state, length)
            return state + ([stack] if stack.ndim < 5 else [])
        if form == "when":
            return loops.when(condition, lambda old: advance(constant(0), old), state)
        if form == "while":
            return loops.repeat_while(proceed, advance, state, length)
        return loops.repeat(advance, state, length)


def random_values(rng, shape, dtype):
    if dtype is int:
        return np.asarray(rng.integers(-2, 8, shape))
    return np.asarray(rng.normal(size=shape) if dtype is float else rng.random(shape) < 0.5)


class Case:
    """A random graph, with inputs for some chains."""

    def __init__(self, seed, *, steps=12, chains=5, smooth=False):
        rng = np.random.default_rng([seed, 0])
        self.seed, self.steps, self.chains, self.smooth = seed, steps, chains, smooth
        rows, columns = (int(each) for each in rng.choice(LENGTHS, 2))
        matrix = (rows, columns if rows * columns <= LARGEST else 3)
        shapes = [(), (rows,), matrix[1:], matrix, (rows, 1), (2, rows, 5)]
        self.inputs = [
            variable(shapes[rng.integers(len(shapes))], dtype) for dtype in (bool, int, float, float, float)
        ]
        self.shared = [each for each in self.inputs[:-1] if rng.random() < 0.25]
        self.batches = [
            random_values(rng, each.shape if each in self.shared else (chains, *each.shape), each.dtype)
            for each in self.inputs
        ]
        self.outputs = self._results(self.inputs, symbolic=True)

    def _results(self, inputs, *, symbolic):
        recipe = Recipe([self.seed, 1], inputs, symbolic=symbolic, smooth=self.smooth).grow(self.steps)
        return recipe.pool[-3:] + [recipe.one_of(recipe.pool) for _ in range(2)]

    def point(self, chain):
        return {
            node: np.asarray(batch if node in self.shared else batch[chain])
            for node, batch in zip(self.inputs, self.batches, strict=True)
        }

    def by_numpy(self, point):
        return self._results(point.values(), symbolic=False)

    def assert_right(self, results):
        """`results` has each output, with a leading axis over the chains."""
        for chain in range(self.chains):
            for actual, expected in zip(results, self.by_numpy(self.point(chain)), strict=True):
                assert (actual[chain].shape, actual[chain].dtype) == (expected.shape, expected.dtype)
                np.testing.assert_allclose(actual[chain], expected, rtol=1e-8, atol=1e-9)
