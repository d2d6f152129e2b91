"""Inject every fault at every step of a run. The steps come from a rehearsal, so new ones are covered too."""

import random
import re

import pytest
from support.crash import case
from support.crash.faults import FAULTS, kind_of

pytestmark = pytest.mark.needs_root

OWN = "kill|error|lost-reply|stall|full-disk"
# There is no replacement in a restore, and an undo's first request removes it. A plain commit's removes the original.
IN_RESTORE, IN_UNDO, IN_COMMIT = "(?!.*-new-)", "(?!.*-new-after)", "(?!.*-old-after)"
# A write that fails inside a backup takes the same way whoever owns the container.
NOT_IN_BACKUP = r"^(?!\w+ STORE)|^rename"
REQUESTS = "^(POST|PUT|DELETE|sandbox)"
# The world, the scenarios, the faults, and the acts if not all of them.
MATRIX = [
    ("plain", "recreate rollback", "(?!gateway)", ""),
    ("plain", "restore", f"(?!gateway){IN_RESTORE}", ""),
    ("plain", "undo-after-kill", f"(?!gateway){IN_UNDO}", ""),
    ("openshell", "recreate rollback restore undo-after-kill commit-after-kill restore-after-kill", "kill", ""),
    ("openshell", "recreate rollback", "(?!kill)", NOT_IN_BACKUP),
    ("openshell", "restore", f"(?!kill){IN_RESTORE}", NOT_IN_BACKUP),
    ("openshell", "undo-after-kill", f"(?!kill){IN_UNDO}", ""),
    ("plain", "commit-after-kill", f"(?!gateway){IN_COMMIT}", ""),
    ("plain", "restore-after-kill", f"(?!gateway){IN_RESTORE}", ""),
    ("openshell", "commit-after-kill", "(?!kill)", REQUESTS),
    ("openshell", "restore-after-kill", f"(?!kill){IN_RESTORE}", REQUESTS),
    # These repeat acts of the scenarios above, at which others have interfered already.
    ("plain", "restart backup cold-backup chosen-restore", OWN, ""),
    ("plain", "busy-backup", OWN, ""),
    ("openshell", "cold-backup", "kill", REQUESTS),
    # On this gateway Error is final, so the rollback of a failed replacement revives too.
    ("final", "revive", "kill|error|lost-reply|full-disk|second-run|gateway", ""),
    ("final", "rollback", "kill-(before|after)", "DATABASE|record-before|^(POST|DELETE|sandbox)"),
    # These worlds cost more, and add acts of their own.
    ("large", "recreate", "kill|error|lost-reply|full-disk", f"{REQUESTS}|^rename|^link"),
    ("large", "backup restore", "kill|error", "helper|^rename STORE|^link"),
    ("networked", "recreate", f"{OWN}|engine", "^POST /networks"),
    ("nemoclaw", "recreate", "kill|error|lost-reply", "NEMOCLAW|^forward"),
    ("nemoclaw", "undo-after-kill", "kill-before", "NEMOCLAW"),
]


def covered_by(kind, scenario, fault):
    """Return what a case counts for. A default run has a case of each world, each scenario and each kind of fault.

    The plain world is much the cheapest, so the others count only for what it lacks.
    """
    labels = [f"world {kind}"]
    if kind == "plain" or scenario == "revive":
        labels.append(f"scenario {scenario}")
    if kind == "plain" or fault.startswith("gateway"):
        labels.append(f"fault {kind_of(fault)}")
    return labels


CASES = [
    pytest.param(
        *(kind, scenario, fault, acts),
        id=f"{kind}-{scenario}-{fault}",
        marks=pytest.mark.sweep(covers=covered_by(kind, scenario, fault)),
    )
    for kind, scenarios, faults, acts in MATRIX
    for scenario in scenarios.split()
    for fault in FAULTS
    if re.match(faults, fault) and (scenario, fault) not in [("backup", "kill-during"), ("backup", "stall")]
]


@pytest.mark.parametrize(("kind", "scenario", "fault", "acts"), CASES)
def test_the_next_run_recovers_from_a_fault_at_any_step(stage, client, request, kind, scenario, fault, acts):
    if kind == "networked" and client.api_version >= "1.44":
        pytest.skip("this engine creates a container on all its networks at once")
    options, played, failures = request.config.option, 0, []
    points = [point for point in stage.points(kind, scenario) if FAULTS[fault].at(point)]
    points = [point for point in points if re.search(acts, point.name) and re.search(options.point, point.name)]
    random.Random(f"{options.seed} {request.node.name}").shuffle(points)
    with stage.world(kind, own_engine=fault.startswith("engine")) as (world, watch):
        for point in points:
            try:
                case.play(world, watch, scenario, fault, point)
            except Exception as error:
                failures.append(f"AT {point.name}: {type(error).__name__}: {error}")
            else:
                played += 1
                request.node.user_properties.append(("count", [kind, f"{kind}, in {scenario}", f"{kind}, of {fault}"]))
            if not options.everything:
                break
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)
    assert played or options.point
