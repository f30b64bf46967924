import xml.etree.ElementTree as ElementTree

import tfmetrics as tfm


def cells(shown):
    return [[cell.text for cell in row] for row in ElementTree.fromstring(shown._repr_html_())]


def test_metrics_and_sets_display_as_tables():
    metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric(name="<b>R & D")])
    assert cells(metrics) == [["EnvironmentSteps", "0"], ["<b>R & D", "n/a"]]
    tfm.Recorder(metrics, "same_step").step([1.0, 2.0], [True, True])
    assert cells(metrics) == [["EnvironmentSteps", "2"], ["<b>R & D", "1.5"]]
    assert cells(metrics["<b>R & D"]) == [["<b>R & D", "1.5"]]
