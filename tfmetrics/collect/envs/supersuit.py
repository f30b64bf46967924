"""SuperSuit's vector environments, whose rows are the agents of PettingZoo's."""

from typing import Any

from tfmetrics.collect.envs.stack import has_supersuit_workers, layers
from tfmetrics.collect.envs.vector import UnbatchedSpaceAdapter
from tfmetrics.collect.step_types import SAME_STEP

REMEDY_FOR_LOST_INFO = (
    "Record or evaluate the PettingZoo parallel environment, not the vector made from it."
)


class SuperSuitAdapter(UnbatchedSpaceAdapter):
    _remedy_for_lost_info = REMEDY_FOR_LOST_INFO

    def _declared_mode(self, env: Any) -> Any:
        return SAME_STEP

    def _batch_info(self, info: Any) -> Any:
        return reset_infos(self.env, info)


def reset_infos(env: Any, info: Any) -> Any:
    """A dict for each row. After a reset, each worker gives a list of `(index, dict)` instead."""
    for workers in filter(has_supersuit_workers, layers(env)):
        pairs = zip(workers.idx_starts, info, strict=False)
        given = {start + index: each for start, rows in pairs for index, each in rows}
        return [given.get(index, {}) for index in range(workers.num_envs)]
    return info
