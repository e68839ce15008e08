"""Fast Fourier transforms of any length, as a few products with small matrices, and convolution by them.

Van Loan (1992), "Computational Frameworks for the Fast Fourier Transform": the mixed-radix Stockham form,
and Bluestein's chirp for large prime factors.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from sievewalk.graph import Array, Node, arrays, ops
from sievewalk.graph.node import Operand, as_node, broadcast, common_shape
from sievewalk.trace.complex_array import from_pair, is_complex, pair_of
from sievewalk.trace.dispatch import call
from sievewalk.trace.pairs import Pair
from sievewalk.trace.registry import rule
from sievewalk.trace.session import refuse
from sievewalk.trace.traced import known, node_of, wrap

_LARGEST_RADIX = 12  # a larger one takes more arithmetic, and a smaller one more passes through memory
_LARGEST_PRIME = 100  # beyond which the chirp's two transforms cost less than a full matrix
_LONGEST_DIRECT_FILTER = 64
# A product is faster with its long axis first, but a matrix this small is then unrolled, and slow to compile.
_LARGEST_UNROLLED_MATRIX = 64

# Within this file, a batch of complex vectors is one node of shape (parts, length, batch). It has one part if real.


def _roots(powers: Array, order: int) -> Array:
    """exp(-2 pi i powers / order), exact at the quarter turns."""
    roots: Array = np.exp(-2j * np.pi * (powers % order) / order)
    return np.where(4 * powers % order == 0, roots.round(), roots)


def _radix(length: int) -> int | None:
    """The factor of the length to take out first, such that all the passes have about the same."""
    divisors = [each for each in range(2, _LARGEST_PRIME + 1) if length % each == 0]
    passes = math.ceil(math.log(length, _LARGEST_RADIX) - 1e-9)
    return min(divisors, key=lambda each: abs(math.log(each) - math.log(length) / passes), default=None)


def _times(z: Node, factors: Array) -> Node:
    """The product with complex data."""
    if z.shape[0] == 1:
        return _flat(operator.mul, z, np.stack([factors.real, factors.imag]))
    turned = np.stack([-factors.imag, factors.imag])
    return _flat(lambda a, b, c, d: a * b + c * d, z, factors.real, z[::-1], turned)


def _flat(function: Callable[..., Node], *operands: Operand) -> Node:
    """An elementwise function, taken of vectors. Native code unrolls short axes, and the passes would compound it."""
    shape = common_shape(*(as_node(each).shape for each in operands))
    return arrays.reshape(function(*(arrays.ravel(broadcast(each, shape)) for each in operands)), shape)


def _transform(z: Node) -> Node:
    parts, length, batch = z.shape
    if length == 1:
        return _resized(z, 2, 0)
    radix = _radix(length)
    if radix is None:
        return _by_chirp(z)
    rest, places = length // radix, np.arange(radix)
    small = _roots(np.outer(places, places), radix)
    matrix = np.block([[small.real, -small.imag], [small.imag, small.real]])[:, : parts * radix]
    rows = arrays.reshape(z, (parts * radix, rest * batch))
    if matrix.size <= _LARGEST_UNROLLED_MATRIX:
        mixed = arrays.matmul(matrix, rows)
    else:
        mixed = arrays.transpose(arrays.total(arrays.transpose(rows)[:, None, :] * matrix, 2))
    mixed = arrays.transpose(arrays.reshape(mixed, (2, radix, rest, batch)), (0, 2, 1, 3))
    if rest > 1:
        twiddled = _times(mixed, _roots(np.outer(np.arange(rest), places), length)[..., None])
        mixed = _transform(arrays.reshape(twiddled, (2, rest, radix * batch)))
    return arrays.reshape(mixed, (2, length, batch))


def _by_chirp(z: Node) -> Node:
    length = z.shape[1]
    padded = _smooth_length(2 * length - 1)
    chirp = _roots(np.arange(length) ** 2, 2 * length)[:, None]
    around = np.concatenate([chirp, np.zeros((padded - 2 * length + 1, 1)), chirp[:0:-1]]).conj()
    spectrum = _times(_transform(_resized(_times(z, chirp), padded, 1)), np.fft.fft(around, axis=0) / padded)
    return _times(_transform(spectrum)[:, -np.arange(length) % padded], chirp)


def _smooth_length(least: int) -> int:
    from scipy import fft

    return int(fft.next_fast_len(least, real=True))


def _resized(node: Node, length: int, axis: int) -> Node:
    """Cut, or padded with zeros, along an axis."""
    places = np.arange(length).reshape(-1, *[1] * (node.ndim - 1 - axis))
    kept = node[(slice(None),) * axis + (np.minimum(places.ravel(), node.shape[axis] - 1),)]
    return kept if length <= node.shape[axis] else _flat(ops.where, places < node.shape[axis], kept, 0.0)


def _along(kind: str, z: Node, length: int, axis: int, norm: str | None) -> Node:
    """One of fft, ifft, rfft and irfft, along an axis of an array whose parts come first."""
    if length < 1:
        raise ValueError(f"Invalid number of FFT data points ({length}).")
    moved = arrays.rearrange(z, lambda array: np.moveaxis(array, axis, 1))
    z = arrays.reshape(moved, (*moved.shape[:2], math.prod(moved.shape[2:])))
    places, is_inverse = np.arange(length), kind.startswith("i")
    if kind == "irfft":  # the real part of a sum in which each frequency stands for its negative too
        counts = np.where(2 * places % length == 0, 1.0, 2.0 * (2 * places < length))
        z = _flat(operator.mul, _resized(z, length, 1), counts[:, None])
    result = _transform(_resized(z, length, 1))
    if z.shape[0] == 1:  # these are exactly real, which decides their angle
        result = _flat(
            ops.where, (np.arange(2)[:, None] * (2 * places % length == 0))[..., None], 0.0, result
        )
    result = result[:, -places % length] if is_inverse else result
    result = result[:1] if kind == "irfft" else result[:, : length // 2 + 1] if kind == "rfft" else result
    exponent = {None: is_inverse, "backward": is_inverse, "ortho": 0.5, "forward": not is_inverse}[norm]
    result = arrays.reshape(
        _flat(operator.mul, result, float(length) ** -exponent), result.shape[:2] + moved.shape[2:]
    )
    return arrays.rearrange(result, lambda array: np.moveaxis(array, 1, axis))


def _fftn(
    kind: str, default: Any, a: Any, s: Any = None, axes: Any = ..., norm: Any = None, **hints: Any
) -> Any:
    if kind == "rfft" and is_complex(a):
        raise TypeError("rfft takes real values.")
    pair, s, axes = pair_of(a), known(s), default if axes is ... else known(axes)
    z, shape = arrays.stack([pair.real, pair.imag]) if is_complex(a) else pair.real[None], pair.real.shape
    axes = range(-len(shape if s is None else s), 0) if axes is None else axes
    axes = normalize_axis_tuple(axes, len(shape), allow_duplicate=True)
    lengths = [shape[axis] for axis in axes]
    if s is not None:
        lengths = [whole if given == -1 else int(given) for whole, given in zip(lengths, s, strict=True)]
    elif kind == "irfft":
        lengths[-1] = 2 * (lengths[-1] - 1)
    steps = list(zip([kind.replace("r", "")] * (len(axes) - 1) + [kind], lengths, axes, strict=True))
    for each, length, axis in steps if kind == "irfft" else steps[::-1]:
        z = _along(each, z, length, axis + 1, norm)
    return wrap(z[0]) if kind == "irfft" else from_pair(Pair(z[0], z[1]))


def _fft(kind: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, **hints: Any) -> Any:
    if n is not None and n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}).")
    return _fftn(kind, None, a, None if n is None else [n], [axis], norm)


def _shift(sign: int, x: Any, axes: Any = None) -> Any:
    shape = node_of(x).shape
    axes = normalize_axis_tuple(range(len(shape)) if axes is None else known(axes), len(shape))
    return call(np.roll, x, [sign * (shape[axis] // 2) for axis in axes], axes)


for _module in "numpy.fft", "scipy.fft":
    for _kind in "fft", "ifft", "rfft", "irfft":
        rule(f"{_module}.{_kind}")(functools.partial(_fft, _kind))
        rule(f"{_module}.{_kind}2")(functools.partial(_fftn, _kind, (-2, -1)))
        rule(f"{_module}.{_kind}n")(functools.partial(_fftn, _kind, None))
    rule(f"{_module}.fftshift")(functools.partial(_shift, 1))
    rule(f"{_module}.ifftshift")(functools.partial(_shift, -1))


@rule("scipy.signal.fftconvolve", "scipy.signal.oaconvolve")
def _fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Sequence[int] | None = None) -> Any:
    first, second = (wrap(ops.cast(node_of(each), float)) for each in (in1, in2))
    if first.ndim != second.ndim or mode not in ("full", "same", "valid"):
        refuse("fftconvolve takes arrays with equally many axes, and the mode 'full', 'same' or 'valid'")
    axes = normalize_axis_tuple(range(first.ndim) if axes is None else known(axes), first.ndim)
    if first.ndim == 1 and min(first.size, second.size) <= _LONGEST_DIRECT_FILTER:
        full = call(np.convolve, first, second)
    else:
        lengths = [_smooth_length(first.shape[axis] + second.shape[axis] - 1) for axis in axes]
        spectra = [call(np.fft.rfftn, each, lengths, axes) for each in (first, second)]
        full = call(np.fft.irfftn, spectra[0] * spectra[1], lengths, axes)
    key = [slice(None)] * first.ndim
    for axis in axes:
        one, other = first.shape[axis], second.shape[axis]
        length = {"full": one + other - 1, "same": one, "valid": abs(one - other) + 1}[mode]
        start = (one + other - 1 - length) // 2
        key[axis] = slice(start, start + length)
    return full[tuple(key)]


rule("scipy.signal.convolve")(lambda in1, in2, mode="full", method="auto": _fftconvolve(in1, in2, mode))
