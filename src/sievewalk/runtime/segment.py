"""Some sweeps of some chains: the unit of work for a thread, for a remote worker and for a checkpoint."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from sievewalk.graph import Array
from sievewalk.native.program import Frame

Ends = tuple[Array, Array]  # the chains' state and random words


@dataclass(frozen=True)
class Segment:
    """The inputs of a `Sweep`. `records` are arrays (chain, row, ...) to fill, by the number of their output."""

    state: Array
    words: Array
    first_sweep: int
    rows: int
    thin: int
    tuning: list[Array]
    records: dict[int, Array]

    @property
    def sweeps(self) -> int:
        return self.rows * self.thin

    def of(self, chains: slice) -> Segment:
        records = {number: each[chains] for number, each in self.records.items()}
        return dataclasses.replace(self, state=self.state[chains], words=self.words[chains], records=records)

    def run(self, frame: Frame) -> Ends:
        inputs = [self.state, self.words, (self.first_sweep, self.rows, self.thin), *self.tuning]
        for number, values in enumerate(inputs):
            frame.write(number, np.asarray(values))
        counts, lanes, capacity = frame.inputs[2], frame.program.lanes, frame.program.outputs[2].shape[0]
        for start in range(0, self.rows, capacity):
            counts[1] = count = min(capacity, self.rows - start)
            frame.run()
            counts[0] += count * self.thin
            for number in (0, 1):
                frame.inputs[number][...] = frame.outputs[number]
            for number, record in self.records.items():
                for group, recorded in enumerate(frame.outputs[number]):
                    target = record[group * lanes : (group + 1) * lanes, start : start + count]
                    target[...] = np.moveaxis(recorded[:count], -1, 0)[: len(target)]
        return frame.read(0), frame.read(1)


def join(shares: list[Ends]) -> Ends:
    states, words = zip(*shares, strict=True)
    return np.concatenate(states), np.concatenate(words)
