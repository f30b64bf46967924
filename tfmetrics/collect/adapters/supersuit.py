"""SuperSuit's vector environments, whose rows are the agents of PettingZoo's."""

from tfmetrics.collect.adapters.vector import UnbatchedSpaceAdapter
from tfmetrics.collect.step_types import SAME_STEP


class SuperSuitAdapter(UnbatchedSpaceAdapter):
    _usual_autoreset = SAME_STEP
    _remedy_for_lost_info = "Put RecordMetrics around the parallel environment."
