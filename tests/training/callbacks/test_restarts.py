"""After any restarts, the logs give the history of the last start and nothing else.

`restarts.py` has the programs. A row is `(step, the number of the start that wrote it)`.
"""

import pytest

from tests.training.callbacks.helpers import EVERY_30, NEVER
from tests.training.callbacks.restarts import (
    Stage,
    branches,
    collects,
    collects_alone,
    damage,
    evaluates,
    gave,
    has_episodes,
    has_labels,
    has_moved,
    has_reports,
    has_samples,
    has_stat,
    move,
    no_callbacks,
    phases,
    reports,
    reports_itself,
    runs_twice,
    samples,
    shares_files,
    two_reporters,
    warned_once,
    writes_episodes,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BOTH = False, True
SAVED = [(10, 1), (20, 1), (30, 1)]  # By a first start that gets past its first checkpoint.


def by(*numbers, first=10):
    """Rows that are ten steps apart."""
    return [(first + 10 * index, number) for index, number in enumerate(numbers)]


def each(period):
    return lambda step: None if step % period else step


# fmt: off
SCENARIOS = {
    # Callbacks report.
    "the rest of a crashed start loads by name": [
        reports(5, crashes=True), reports(4),
        has_reports(by(1, 1, 1, 2)), has_moved("by", *[[(40, 1), (50, 1)]] * 3),
        has_stat("by", by(1, 1, 1, 2), ["."]),
    ],
    "an earlier stop, and reports at other steps": [
        reports(5, crashes=True), reports(3), has_stat("by", SAVED),
        reports(5, crashes=True), reports(6, every=NEVER), has_stat("by", [*SAVED, (60, 4)]),
    ],
    "a crash before the first checkpoint leaves no reports": [
        reports(2, crashes=True), reports(3, every=NEVER), has_reports([(30, 2)]),
    ],
    "a misspelt folder of checkpoints costs no history": [
        reports(5), reports(4, ckpt="chpt"), reports(6), has_reports(by(1, 1, 1, 1, 1, 3)),
        reports(5, ckpt="chpt"), has_reports(by(2, 2, 2, 2, 4)),
    ],
    "a property that a resume changes does not relabel the curve": [
        reports(4, crashes=True, label=0.1), reports(4, crashes=True, label=0.5),
        reports(6, label=0.2), reports(7, label=0.2), has_labels(0.1, {30: 0.2}),
    ],
    "a damaged checkpoint takes the reports back to the one before": [
        reports(7, crashes=True), damage("ckpt/ckpt-2.index"), reports(4),
        has_stat("by", by(1, 1, 1, 2)),
    ],
    "reporters that share files go back each by its own steps": [
        shares_files(5, crashes=True), shares_files(5, skips=3), has_stat("train/by", [(50, 2)]),
        has_stat("learner/by", [(1000, 1), (2000, 1), (3000, 1), (5000, 2)]),
    ],
    "a reporter that never reports again goes back too": [
        shares_files(5, crashes=True), shares_files(3),
        has_stat("learner/by", [(1000, 1), (2000, 1), (3000, 1)]),
    ],
    "reports before a fresh run stay": [
        reports(1, every=NEVER, early=[5], ckpt=None), has_stat("by", [(5, -1), (10, 1)]),
    ],
    **{f"{count} reports before a restore are undone by it": [
        *(reports(iterations, crashes, EVERY_30, early=range(count), label=label)
          for label, (iterations, crashes) in enumerate([(4, True), (7, True), (7, False)])),
        has_reports([*((step, -1) for step in range(count)), (30, 1), (60, 2), (70, 3)]),
        has_labels(0, {30: 1, 60: 2}),
    ] for count in (1, 6)},
    "a crash between a first report and the restore costs no history": [
        reports(4, crashes=True), reports(0, early=[0]), reports(4), has_reports(by(1, 1, 1, 3)),
    ],

    # The run resumes from another checkpoint than the newest.
    "from the best, and back to the branch that it left": [
        branches(4), gave(1111), branches(3, "best"), gave(112), branches(4), gave(1123),
        has_reports(by(1, 1, 2, 3)),
        branches(5, "ckpt/ckpt-4"), gave(11114), has_reports(by(1, 1, 1, 1, 4)),
    ],
    **{f"a restart that still says {source} loses no work, until the run has ended": [
        branches(4), branches(2, inside="other"), branches(3, source, crashes=True),
        branches(5, source), gave(weight), branches(6, source), gave(after_the_end),
    ] for source, weight, after_the_end in [
        ("best", 11344, 115555), ("ckpt/ckpt-2", 11344, 113445), ("other/ckpt", 22344, 223445),
    ]},
    **{f"the best by {mode} needs no key of its own": [
        branches(4, mode=mode, keep_last=1), branches(3, "best", best_key=None), gave(weight),
    ] for mode, weight in [("max", 112), ("min", 122)]},
    "another run's checkpoint is not spliced onto the rows that were here": [
        branches(2, inside="other"), branches(4), branches(4, "other/ckpt"),
        has_reports([(30, 3), (40, 3)]),
    ],
    "a checkpoint from another folder keeps the rows that led to it": [
        branches(2), move("ckpt", "first"), branches(3, "first"), has_reports(by(1, 1, 2)),
    ],

    # The program reports by itself, and may or may not hand its reporter to the checkpoint.
    **{f"a report just after its step's checkpoint stands, every {period}, {hands=}": [
        *(reports_itself(120, hands, at, after=each(period)) for at in (40, 70, 90, None)),
        has_reports([(step, (step + 20) // 30) for step in range(period, 121, period)]),
    ] for period in (10, 30) for hands in BOTH},
    **{f"a report after the run stands when the run is extended, {hands=}": [
        reports_itself(30, hands, before={10: 20}.get, last=30),
        reports_itself(40, hands, after=each(10)), has_reports([(20, 1), (30, 1), (40, 2)]),
    ] for hands in BOTH},
    **{f"a run that ends in order keeps its last report in any steps, {hands=}": [
        *(reports_itself(steps, hands, after=lambda step: step // 10) for steps in (30, 30, 40)),
        has_reports([(1, 1), (2, 1), (3, 1), (4, 3)]),
    ] for hands in BOTH},
    "a report at a checkpoint's step from within the next iteration is made again": [
        reports_itself(90, crashes_at=50, before=each(10)), reports_itself(40, before=each(10)),
        has_reports(by(1, 1, 1, 2, first=0)),
    ],
    **{f"a finished phase leaves the reports of the later ones, {between=}": [
        *(phases(3, crashes=at, between=between) for at in ({1: 50}, {2: 20}, {2: 40}, {})),
        has_reports([*by(*[1] * 6), *((step, 1) for step in between),
                     *by(1, 1, 1, 2, 2, 2, first=110), *by(3, 3, 3, 4, 4, 4, first=210)]),
    ] for between in ([], [65])},
    **{f"a death between two phases costs no reports, {hands=}": [
        phases(2, hands), phases(1, hands), phases(2, hands),
        has_reports([*by(*[1] * 6), *by(*[1] * 6, first=110)]),
    ] for hands in BOTH},
    "a second run of one reporter keeps what came before the first": [
        runs_twice(), has_stat("by", [(999, 1), (1000, 1), (1010, 1)]),
    ],

    # There are no callbacks.
    **{f"a loop that runs again replaces its history, in batches of {steps}": [
        no_callbacks([10] * 5), no_callbacks([steps] * 2),
        has_reports([(steps, 2), (2 * steps, 2)]), has_moved("by", *[by(*[1] * 5)] * 3),
    ] for steps in (7, 10, 13, 60)},
    **{f"a restored counter says where the history ends, {steps=}, {early=}": [
        no_callbacks([10] * 5, saves_after=1, early=early),
        no_callbacks([steps], restores=True, early=early),
        has_stat("by", [(0, 1)] * early + [(10, 1), (20, 1), (20 + steps, 2)]),
    ] for steps in (7, 10, 13, 60) for early in BOTH},
    "a second reporter on the same counter goes on": [two_reporters(), has_reports(by(1, 2))],
    "a counter that is set by hand goes on": [
        no_callbacks([10] * 3), no_callbacks([13], counts_from=20),
        has_reports([(10, 1), (20, 1), (33, 2)]),
    ],
    "without a counter the first report says it": [
        reports(0, early=[10, 20, 30, 40]), reports(0, early=[30]), has_reports(by(-1, -1, -2)),
    ],

    # A driver has an episode log.
    **{f"episodes follow the restore whenever it comes, {warm_up=}, {options}": [
        collects(5, crashes=True, **options), collects(4, length=99, warm_up=warm_up, **options),
        has_episodes(SAVED),
        collects(5, length=4, warm_up=warm_up, **options), has_episodes([*SAVED, (44, 3), (48, 3)]),
    ] for warm_up in (0, 8, 20) for options in ({}, {"hands": False}, {"counts": False})},
    "a crash in the warm-up is undone by the next restore": [
        collects(5, crashes=True), collects(0, length=4, warm_up=8, counts=False), collects(4),
        has_episodes(by(1, 1, 1, 3)), has_moved("return", [(4, 2), (8, 2)], [(40, 1), (50, 1)]),
    ],
    "steps go on from a checkpoint whose counter had been reset": [
        collects(5, crashes=True, resets=True), collects(4, crashes=True, resets=True),
        has_episodes(by(1, 1, 1, 2)),
    ],
    "a fresh run moves all the old episodes": [
        collects(0, length=2, warm_up=6, counts=False),
        collects(0, length=5, warm_up=6, counts=False),
        has_episodes([(5, 2)]), has_moved("return", [(2, 1), (4, 1), (6, 1)]),
    ],
    **{f"a crash before the first checkpoint leaves no episodes, {warm_up=}": [
        collects(2, crashes=True, length=2), collects(1, length=7, warm_up=warm_up),
        has_episodes([(step, 2) for step in range(7, 11 + warm_up, 7)]),
    ] for warm_up in (0, 7)},
    "a run can be moved, and make its drivers late": [
        collects(5, crashes=True, inside="old"), move("old", "new"),
        collects(5, length=7, counts=False, new_drivers=True, inside="new"),
        has_episodes([*SAVED, (37, 2), (47, 2)], inside="new"),
    ],
    **{f"a checkpoint that does not know the episode log, {counts=}": [
        collects(5, crashes=True, counts=counts, inside="old"), move("old/ckpt", "ckpt"),
        collects(4, length=7, counts=counts, ckpt="../ckpt", inside="old"),
        has_episodes([*SAVED, (37, 2)], inside="old"),
    ] for counts in BOTH},
    "a warm-up before a checkpoint from before the log was handed": [
        collects(5, crashes=True, hands=False), collects(4, warm_up=20),
        has_episodes(by(1, 1, 1, 2)),
    ],
    "a damaged checkpoint takes the episodes back to the one before": [
        collects(7, crashes=True), damage("ckpt/ckpt-2.index"), collects(4),
        has_episodes(by(1, 1, 1, 2)),
    ],
    "rows that have gone since the checkpoint are pointed out": [
        collects(3, crashes=True), damage("episodes.csv", lines=2), collects(4),
        has_episodes([(10, 1), (40, 2)]), warned_once("lacks the row at which the checkpoint"),
    ],
    **{f"episodes just after their step's checkpoint stand, from {first}": [
        *(writes_episodes(first, at) for at in (40, 70, None)),
        has_episodes([(step, (step + 20) // 30) for step in range(first, 91, 10) for _ in "ab"]),
    ] for first in (10, 30)},
    # Neither the checkpoint's 3 open steps nor the warm-up's 2 are part of any episode.
    **{f"a checkpoint of one's own needs no line after a warm-up, {as_set=}": [
        collects_alone(5, 7, 11, 10, as_set), collects_alone(5, 7, 11, 4, as_set), gave([33, 5]),
        has_episodes([(5, 1), (10, 1), (15, 1), (23, 2), (28, 2), (33, 2)]),
    ] for as_set in BOTH},
    "a counter that is restored by hand takes the episode log back": [
        collects_alone(10, 0, 20, 30), collects_alone(15, 0, 15, 0),
        has_episodes([(10, 1), (20, 1), (35, 2)]),
    ],
    "a resume by hand undoes the warm-up": [
        collects_alone(10, 10, 10, 30, resumes=True), collects_alone(10, 10, 10, 10, resumes=True),
        has_episodes(by(1, 1, 2, 2)),
    ],

    # An evaluation has an episode log.
    "an evaluation's rows have the run's step, and go back with it": [
        evaluates(5, crashes=True), has_episodes([(20, 1), (40, 1)]),
        evaluates(3), has_episodes([(20, 1)]),
        evaluates(8, crashes=True), has_episodes([(20, 1), (40, 3), (60, 3), (80, 3)]),
        evaluates(9, every=90), has_episodes([(20, 1), (40, 3), (60, 3), (90, 4)]),
    ],
    **{f"a fresh run replaces them and a resume brings them back, {ckpt=}": [
        evaluates(4), evaluates(3, every=30, ckpt=ckpt), has_episodes([(30, 2)]),
        evaluates(6), has_episodes([(20, 1), (40, 1), (60, 3)]),
    ] for ckpt in (None, "misspelt")},
    "a fresh run replaces the rows at step 0 too": [
        evaluates(1, first=True, ckpt=None), evaluates(2),
        has_episodes([(20, 2)]), has_moved("return", [(0, 1), (10, 1)]),
    ],

    # There is a log of samples. One that was abandoned was measured all the same.
    **{f"samples go back and are numbered on, {warm_up=}": [
        samples(5, crashes=True), samples(4, crashes=True, warm_up=warm_up),
        has_samples([1, 1, 1, 2]), samples(3), has_samples([1, 1, 1]), samples(3), gave(2),
    ] for warm_up in (0, 2)},
    "the samples of a failed start go, and those of another run stay": [
        samples(2, crashes=True), samples(1), has_samples([2]),
        samples(1, ckpt="other"), has_samples([2, 3]),
    ],
}
# fmt: on


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_scenario_of_restarts_leaves_the_right_logs(name, tmp_path, absl_log):
    stage = Stage(tmp_path, absl_log)
    for step in SCENARIOS[name]:
        step(stage)
