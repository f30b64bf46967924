"""The metrics to use when the caller names none."""

from tfmetrics.metrics import counters, presets
from tfmetrics.metrics.base import TFStepMetric


def default_metrics() -> list[TFStepMetric]:
    """New metrics, configured as gin says."""
    return [
        counters.EnvironmentSteps(),
        counters.NumberOfEpisodes(),
        presets.AverageReturnMetric(),
        presets.StdReturnMetric(),
        presets.MaxReturnMetric(),
        presets.MinReturnMetric(),
        presets.AverageEpisodeLengthMetric(),
    ]
