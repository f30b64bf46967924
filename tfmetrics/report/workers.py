"""Keeps the workers of a `MultiWorkerMirroredStrategy` in agreement."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfmetrics.core.arrays import HOST
from tfmetrics.runtime.distribute import Replicas, has_fellow_workers, is_chief


class Workers:
    """The processes of the strategy in whose scope this is made, or else this one alone.

    Reports and checkpoints are collectives. A worker that made one by its own clock, counts or
    scores would wait for the others for ever.

    Args:
        owner: the class that needs them, for an error.
        replicas: the replicas of a strategy; by default, of the strategy in scope.
    """

    def __init__(self, owner: str, replicas: Replicas | None = None) -> None:
        self._replicas = replicas or Replicas.of_scope()
        self.is_alone = not self._replicas.span_workers
        self.is_chief = is_chief()
        self.index = self._replicas.ids[0] // len(self._replicas.ids)
        if self._replicas.strategy is None and has_fellow_workers():
            raise ValueError(
                f"TF_CONFIG names several workers, which must act together. Make the "
                f"{owner} inside `with strategy.scope():`."
            )

    def gather(self, value: object) -> list[Any]:
        """Every worker's JSON `value`, the chief's first. All of them must make this call."""
        if self.is_alone:
            return [value]
        # Every replica must send something, so a worker's further replicas send blank lines.
        lines = [json.dumps(value), *[""] * (len(self._replicas.ids) - 1)]
        local = [np.array(list(f"{line}\n".encode()), np.float64)[:, None] for line in lines]
        text = self._replicas.join(HOST, local).astype(np.uint8).tobytes()
        return [json.loads(line) for line in text.splitlines() if line]

    def sums(self, counts: Sequence[int]) -> list[int]:
        """Each of the counts, summed over the workers. All of them must make this call."""
        return [sum(each) for each in zip(*self.gather(counts), strict=True)]

    def chiefs(self, value: object) -> Any:
        """The chief's JSON `value`. All workers must make this call."""
        return self.gather(value)[0]
