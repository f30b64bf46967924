"""The metrics to use when the caller names none."""

from tfmetrics.metrics import counters, outcomes, returns
from tfmetrics.metrics.base import TFStepMetric


def default_metrics() -> list[TFStepMetric]:
    """New metrics, configured as gin says."""
    return [
        counters.EnvironmentSteps(),
        counters.NumberOfEpisodes(),
        returns.AverageReturnMetric(),
        returns.StdReturnMetric(),
        returns.MaxReturnMetric(),
        returns.MinReturnMetric(),
        outcomes.AverageEpisodeLengthMetric(),
    ]
