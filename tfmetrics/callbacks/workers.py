from tfmetrics.report.workers import Workers

__all__ = ["Workers"]
