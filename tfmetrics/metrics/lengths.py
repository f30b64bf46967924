"""Statistics of the number of steps in an episode."""

from tfmetrics.config import configurable
from tfmetrics.metrics.episode_metric import EpisodeMetric
from tfmetrics.metrics.episodes import LENGTH


@configurable
class AverageEpisodeLengthMetric(EpisodeMetric):
    """The mean number of steps in the newest episodes, a scalar; 0 without any."""

    _default_name = "AverageEpisodeLength"
    _quantity = LENGTH
