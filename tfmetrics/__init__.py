"""Streaming reinforcement-learning metrics that live in the TensorFlow graph."""

from typing import TYPE_CHECKING

from tfmetrics.collect.driver import Driver
from tfmetrics.collect.evaluation import evaluate
from tfmetrics.collect.record import RecordMetrics
from tfmetrics.collect.recorder import Recorder
from tfmetrics.collect.rlds import from_rlds
from tfmetrics.engine import TFDeque, merged_results
from tfmetrics.metrics.actions import ActionFrequencyMetric, ChosenActionHistogram
from tfmetrics.metrics.bandits import RegretMetric, SuboptimalArmsMetric
from tfmetrics.metrics.base import TFHistogramStepMetric, TFMultiMetricStepMetric, TFStepMetric
from tfmetrics.metrics.counters import EnvironmentSteps, NumberOfEpisodes
from tfmetrics.metrics.declared import EpisodeMetric, StepMetric
from tfmetrics.metrics.grouped import GroupedMetric
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.metrics.multi_return import AverageReturnMultiMetric
from tfmetrics.metrics.presets import (
    AverageDiscountedReturnMetric,
    AverageEpisodeLengthMetric,
    AverageReturnMetric,
    EpisodeSumMetric,
    InfoMetric,
    MaxReturnMetric,
    MinReturnMetric,
    QuantileReturnMetric,
    StdReturnMetric,
    SuccessRateMetric,
    TruncationRateMetric,
)
from tfmetrics.report.reading import log_metrics
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.side_channel import StatsSideChannel
from tfmetrics.report.summary import Aggregation, StatsSummary
from tfmetrics.report.timers import get_timer_tree, hierarchical_timer, set_gauge, timed
from tfmetrics.report.writers.base import Report, Writer
from tfmetrics.report.writers.console_writer import ConsoleWriter, GaugeWriter
from tfmetrics.report.writers.episode_log import EpisodeLog
from tfmetrics.report.writers.file_writers import CsvWriter, JsonlWriter
from tfmetrics.report.writers.mlflow_writer import MlflowWriter
from tfmetrics.report.writers.tensorboard_writer import TensorBoardWriter
from tfmetrics.report.writers.wandb_writer import WandbWriter
from tfmetrics.training.callbacks.base import Callback
from tfmetrics.training.callbacks.best_reward import BestRewardCallback
from tfmetrics.training.callbacks.evaluation import EvaluationCallback
from tfmetrics.training.callbacks.guards import EarlyStoppingCallback, NanCallback
from tfmetrics.training.callbacks.loop import CallbackManager
from tfmetrics.training.callbacks.progress import ProgressCallback
from tfmetrics.training.callbacks.reporting import LossCallback, ReportCallback, TimeCallback
from tfmetrics.training.callbacks.state import RunState, Schedule
from tfmetrics.training.checkpoints.callback import CheckpointCallback
from tfmetrics.training.restore import restore
from tfmetrics.training.run import Run
from tfmetrics.trajectory import StepType, Trajectory

if TYPE_CHECKING:
    from tfmetrics.report.keras_callback import KerasCallback

__all__ = [
    "ActionFrequencyMetric",
    "Aggregation",
    "AverageDiscountedReturnMetric",
    "AverageEpisodeLengthMetric",
    "AverageReturnMetric",
    "AverageReturnMultiMetric",
    "BestRewardCallback",
    "Callback",
    "CallbackManager",
    "CheckpointCallback",
    "ChosenActionHistogram",
    "ConsoleWriter",
    "CsvWriter",
    "Driver",
    "EarlyStoppingCallback",
    "EnvironmentSteps",
    "EpisodeLog",
    "EpisodeMetric",
    "EpisodeSumMetric",
    "EvaluationCallback",
    "GaugeWriter",
    "GroupedMetric",
    "InfoMetric",
    "JsonlWriter",
    "KerasCallback",
    "LossCallback",
    "MaxReturnMetric",
    "MetricSet",
    "MinReturnMetric",
    "MlflowWriter",
    "NanCallback",
    "NumberOfEpisodes",
    "ProgressCallback",
    "QuantileReturnMetric",
    "RecordMetrics",
    "Recorder",
    "RegretMetric",
    "Report",
    "ReportCallback",
    "Run",
    "RunState",
    "Schedule",
    "StatsReporter",
    "StatsSideChannel",
    "StatsSummary",
    "StdReturnMetric",
    "StepMetric",
    "StepType",
    "SuboptimalArmsMetric",
    "SuccessRateMetric",
    "TFDeque",
    "TFHistogramStepMetric",
    "TFMultiMetricStepMetric",
    "TFStepMetric",
    "TensorBoardWriter",
    "TimeCallback",
    "Trajectory",
    "TruncationRateMetric",
    "WandbWriter",
    "Writer",
    "evaluate",
    "from_rlds",
    "get_timer_tree",
    "hierarchical_timer",
    "log_metrics",
    "merged_results",
    "restore",
    "set_gauge",
    "timed",
]


def __getattr__(name: str) -> type:
    if name != "KerasCallback":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tfmetrics.report.keras_callback import KerasCallback  # It alone needs `tf.keras`.

    return KerasCallback
