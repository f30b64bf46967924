"""SuperSuit's vector environments, whose rows are the agents of PettingZoo's."""

from typing import Any

from tfmetrics.collect.adapters.vector import UnbatchedSpaceAdapter
from tfmetrics.collect.step_types import SAME_STEP

REMEDY_FOR_LOST_INFO = "Record or evaluate the parallel environment, before it is a vector."


class SuperSuitAdapter(UnbatchedSpaceAdapter):
    _remedy_for_lost_info = REMEDY_FOR_LOST_INFO

    def _declared_mode(self, env: Any) -> Any:
        return SAME_STEP
