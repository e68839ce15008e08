"""Sums over the states of Markov chains by the forward recursion, and draws them backwards: Chib (1996).

All is in logs, so that a state which is long improbable is not lost to underflow.
"""

import numpy as np

from sievewalk.graph import Node, arrays, loops, ops
from sievewalk.graph.node import broadcast


def forward(own: Node, links: Node) -> tuple[Node, Node]:
    """The log weight of the paths that end in each state: at the last step, and at each step before it.

    `own` is (step, chain, state), and `links` is (step - 1, chain, state, state before).
    """

    def step(at: Node, old: Node) -> tuple[Node, Node]:
        return own[at + 1] + arrays.logsumexp(links[at] + old[:, None], -1), old

    return loops.scan(step, own[0], links.shape[0])


def backward(own: Node, links: Node, uniforms: Node) -> Node:
    """A path for each chain, as (step, chain)."""
    (last, filtered), (length, chains, *_) = forward(own, links), links.shape

    def step(turn: Node, later: Node) -> tuple[Node, Node]:
        at = length - 1 - turn
        link = arrays.gather(links, [at, np.arange(chains)[:, None], later[:, None], np.arange(own.shape[2])])
        return (state := categorical(filtered[at] + link, uniforms[at])), state

    end = categorical(last, uniforms[length])
    return arrays.concatenate([loops.scan(step, end, length)[1][::-1], end[None]])


def categorical(log_weights: Node, uniforms: Node) -> Node:
    """A state for each row, by inversion. One of no weight is never drawn."""
    weights = ops.exp(log_weights - arrays.cancelling_shift(log_weights, -1))
    totals = loops.cumulative_sum(arrays.transpose(broadcast(weights, log_weights.shape)))
    return arrays.total(totals < totals[-1] * uniforms, 0)
