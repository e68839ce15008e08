"""Native code against NumPy, on random graphs and for every instruction set that this processor has."""

import numpy as np
import pytest
from random_graphs import Case

from sievewalk.graph import arrays, loops, ops, variable
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.random import Stream, initial_words
from sievewalk.graph.values import elementwise_function, evaluate
from sievewalk.native import machine
from sievewalk.native.functions import VECTOR_FUNCTIONS
from sievewalk.native.instructions import _C_NAMES, INSTRUCTIONS
from sievewalk.native.lowering import write_program
from sievewalk.native.module import Module
from sievewalk.native.program import Program

HOST = machine.host()
FEATURES = {"sse2": "+sse2", "avx2": "+avx,+avx2,+fma", "avx512": "+avx,+avx2,+fma,+avx512f,+avx512dq"}


@pytest.fixture(params=["host", *FEATURES])
def target(request):
    if request.param == "host":
        return HOST
    features = FEATURES[request.param]
    if not set(features.split(",")) <= set(HOST.features.split(",")):
        pytest.skip(f"this processor lacks {request.param}")
    return machine.Processor(HOST.triple, "x86-64", features)


def run(case, **options):
    return Program(case.inputs, case.outputs, shared=case.shared, **options)(*case.batches)


@pytest.mark.parametrize("lanes", [1, 2, 4, 8, 16])
def test_random_graphs_agree_with_numpy(target, lanes):
    first = 1000 * lanes + 10 * len(target.features)
    for seed in range(first, first + 5):
        case = Case(seed)
        case.assert_right(run(case, lanes=lanes, target=target))


@pytest.mark.parametrize("seed", range(5))
def test_results_do_not_depend_on_the_lanes(seed):
    case = Case(seed, chains=19)
    np.testing.assert_equal(run(case, lanes=2), run(case, lanes=16))


@pytest.mark.parametrize("seed", range(12))
def test_compiled_gradients_agree_with_the_reference(seed):
    case = Case(seed, smooth=True, steps=8, chains=2)
    floats = [each for each in case.inputs if each.dtype is float]
    slopes = gradient(sum(arrays.total(ops.cast(each, float)) for each in case.outputs), floats)
    found = Program(case.inputs, slopes, shared=case.shared)(*case.batches)
    for actual, expected in zip(found, evaluate(slopes, case.point(1)), strict=True):
        np.testing.assert_allclose(actual[1], expected, rtol=1e-7, atol=1e-8)


def every_op():
    """Each elementwise op on each type that it takes, and inputs with their edge cases."""
    x, y, i, j = variable(), variable(), variable((), int), variable((), int)
    binary = {"logaddexp", "power", "betaln", "copysign", "fmod", "hypot", "nextafter", "arctan2"}
    operands = {op: [(x, y) if op in binary else (x,)] for op in [*VECTOR_FUNCTIONS, *_C_NAMES, "i0"]}
    operands |= {op: [(x, y), (i, j)] for op in ops.INTEGRAL | ops.COMPARISONS}
    operands |= {op: [(i, j), (x < y, i < j)] for op in ops.BITWISE}
    operands |= {op: [(x,), (i,)] for op in ("negative", "absolute")}
    operands |= {op: [(x,)] for op in ("sqrt", "floor", "float_bits", "held")}
    operands |= {op: [(i, j)] for op in ("left_shift", "right_shift")}
    operands |= {"divide": [(x, y)], "fma": [(x, y, x)], "where": [(i < j, x, y)], "bits_float": [(i,)]}
    nodes = [ops.apply(op, *each) for op in sorted(operands) for each in operands[op]]
    nodes += [ops.cast(x, int), ops.cast(i, float)]
    floats = [0.0, 0.25, -0.75, 1.0, 2.5, -3.5, 30.0, np.inf, -np.inf, np.nan]
    integers = [0, 1, -1, 5, 63, 64, -77, 2**40, 2**62, -(2**62)]
    pairs = [np.meshgrid(each, each) for each in (floats, integers)]
    return [x, y, i, j], nodes, [each.ravel() for pair in pairs for each in pair]


def test_every_op_agrees_with_numpy(target):
    inputs, nodes, batches = every_op()
    assert {node.op for node in nodes} >= INSTRUCTIONS.keys()
    results = Program(inputs, nodes, lanes=target.vector_lanes, target=target)(*batches)
    for node, found in zip(nodes, results, strict=True):
        with np.errstate(all="ignore"):
            expected = elementwise_function(node.op)(
                *evaluate(node.args, dict(zip(inputs, batches, strict=True)))
            )
        if node.dtype is float:
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-15, err_msg=node.op)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=node.op)


def test_valid_code_is_emitted_for_aarch64():
    arm = machine.Processor("aarch64-unknown-linux-gnu", "generic", "+neon")
    graphs = [every_op()[:2], *((case.inputs, case.outputs) for case in map(Case, range(6)))]
    texts = [machine.assembly(write_program(Module(4, arm), *graph, ()), arm) for graph in graphs]
    assert all("ret" in text for text in texts)
    assert "fmla" in texts[0] and ".2d" in texts[0]


@pytest.mark.parametrize(("rows", "columns"), [(32, 5), (33, 17), (70, 70), (45, 6)])
def test_matrix_products_and_their_gradients_in_tiles(target, rows, columns):
    rng = np.random.default_rng(rows)
    design = np.asarray(rng.normal(size=(rows, columns)), order="CF"[rows % 2])
    vector, matrix = variable((columns,)), variable((columns, 3))
    index = design @ vector
    total = arrays.total(ops.log1p(index * index) + index[::-1] * index) + arrays.total(
        arrays.logsumexp(design @ matrix, 1)
    )
    outputs = [index, total, *gradient(total, [vector, matrix])]
    batches = [rng.normal(size=(3, *each.shape)) for each in (vector, matrix)]
    found = Program([vector, matrix], outputs, lanes=4, target=target)(*batches)
    expected = evaluate(outputs, {vector: batches[0][2], matrix: batches[1][2]})
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual[2], wanted, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("size", [5, 16, 17, 23])
def test_triangular_algebra_in_panels(target, size):
    rng, matrix, right = np.random.default_rng(size), variable((size, size)), variable((size, 5))
    roots, columns = rng.normal(size=(3, size, 2 * size)), rng.normal(size=(3, size, 5))
    batch = roots @ roots.mT
    factor = arrays.cholesky(matrix + np.eye(size))
    outputs = [factor, arrays.solve_lower(factor, 2 * right), arrays.solve_lower(factor, right[:, 0])]
    batch[2, 3, 3] = -2
    found, other = (
        Program([matrix, right], outputs, lanes=lanes, target=target)(np.tril(batch), columns)
        for lanes in (2, 16)
    )
    np.testing.assert_equal(found, other)
    wanted = np.linalg.cholesky(batch[:2] + np.eye(size))
    solution = np.linalg.solve(wanted, columns[:2])
    for actual, expected in zip(found, [wanted, 2 * solution, solution[..., 0]], strict=True):
        np.testing.assert_allclose(actual[:2], expected, atol=1e-12)
        assert np.isnan(actual[2]).any()


@pytest.mark.parametrize("lanes", [1, 2, 4, 32])
def test_functions_do_not_depend_on_the_lanes(target, lanes):
    x, batch = variable((9,)), np.random.default_rng(0).normal(size=(40, 9))
    outputs = [ops.exp(x), ops.log(x), ops.expit(x), ops.logaddexp(0.0, x[0])]
    found, other = (Program([x], outputs, lanes=each, target=target)(batch) for each in (lanes, 8))
    np.testing.assert_equal(found, other)


def test_a_gradient_stores_nothing_of_the_size_of_the_data():
    design, slopes = np.random.default_rng(0).normal(size=(20_003, 20)), variable((20,))
    total = arrays.total(ops.logaddexp(0.0, design @ slopes))
    assert Program([slopes], [total, *gradient(total, [slopes])]).scratch_entries < 200


def test_arrays_that_are_used_twice_in_a_row_are_stored_by_rows():
    rng, tastes = np.random.default_rng(0), variable((200, 3))
    design, batch = rng.normal(size=(200, 20, 6, 3)), rng.normal(size=(2, 200, 3))
    utility = arrays.total(design * tastes[:, None, None, :], -1)
    each_unit = arrays.total(arrays.logsumexp(utility, -1), -1) * arrays.total(utility, (1, 2))
    program = Program([tastes], [each_unit])
    assert program.scratch_entries < 400
    np.testing.assert_allclose(program(batch)[0][1], evaluate([each_unit], {tastes: batch[1]})[0], rtol=1e-10)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_logs_of_products_survive_extreme_factors(axis):
    factors = variable((12, 20))
    batch = 10 ** np.random.default_rng(0).uniform(-320, 300, (6, 12, 20))
    batch[1, 3, 4], batch[2, 3, 4], batch[3, 3, 4:6], batch[4, 3, 4] = 0.0, np.inf, -1.0, np.nan
    found = Program([factors], [arrays.reduce("add_logs", factors, axis)])(batch)[0]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, [np.log(each).sum(axis) for each in batch], atol=1e-10)


def test_streams_are_numpys_and_a_lane_that_has_left_a_loop_draws_nothing(target):
    seeds, counts = np.random.SeedSequence(5).spawn(7), [0, 3, 1, 9, 4, 0, 30]
    words, wanted = variable((4,), int), variable((), int)
    stream = Stream(tuple(words))
    first = arrays.flatten([stream.bits((3,)), stream.bits((10,))])
    _, last = stream.repeat_while(
        lambda state: state[0] < wanted, lambda turn, state: (state[0] + 1, stream.bits()), (0, 0), 20
    )
    program = Program([words, wanted], [first, last, stream.bits()], lanes=4, target=target)
    for seed, count, *found in zip(seeds, counts, *program(initial_words(seeds), counts), strict=True):
        raw, used = np.random.SFC64(seed).random_raw(40).view(np.int64), min(count, 20)
        np.testing.assert_equal(found, [raw[:13], raw[12 + used] if used else 0, raw[13 + used]])


def test_nested_loops_end_apart_in_each_lane():
    def collatz(turn, state):
        number, steps = state
        return ops.where(ops.equal(number & 1, 0), number >> 1, 3 * number + 1), steps + 1

    def row(turn, state):
        return state + 1, loops.repeat_while(lambda now: now[0] > 1, collatz, (state, 0), 200)[1]

    start = variable((), int)
    found = Program([start], [loops.scan(row, start, 3)[1]], lanes=2)([1, 6, 26])[0]
    np.testing.assert_equal(found, [[0, 1, 7], [8, 16, 3], [10, 111, 18]])
