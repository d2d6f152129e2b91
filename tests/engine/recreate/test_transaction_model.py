"""Seeded sequences of steps, kills, reboots and meddling on a real container, against a model of the transaction."""

import itertools
import json
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from support.collection import journal_folders
from support.crash.faults import kill_after, kill_before
from support.crash.invariants import Invariants

pytestmark = pytest.mark.needs_root

FORWARDS = ["prepared", "staged", "proven", "committed"]
goals = st.sampled_from([*FORWARDS, "rolled_back"])
kills = st.tuples(st.sampled_from([kill_before, kill_after]), st.integers(0, 24))


@dataclass
class Open:
    """What the model knows of the open transaction."""

    id: str
    original: str
    state: str = "prepared"
    is_stale: bool = False


class MovingInvariants(Invariants):
    """The matrix's checks of each start and removal, for a state that moves on."""

    def __init__(self, model):
        super().__init__(model.world)
        self.model = model

    def check_start(self, started):
        model, world = self.model, self.model.world
        assert set(world.running()) <= {started} or model.open.is_stale, "it was started while another container ran"
        assert model.kept <= world.state(started).keys() or world.has_run(started), "it was started on a part"

    def check_removal(self, removed):
        model, world = self.model, self.model.world
        if removed == model.current:
            (new,) = set(world.containers()) - {removed}
            assert any(model.kept <= world.read_backup(backup).keys() for backup in world.backups())
            assert world.has_run(new)
            assert model.kept <= world.state(new).keys()


class Transactions(RuleBasedStateMachine):
    def __init__(self, world, watch):
        super().__init__()
        self.world, self.watch, self.numbers = world, watch, itertools.count()
        world.prepare()
        watch.reset()
        watch.invariants = MovingInvariants(self)
        self.current, self.open = world.old, None
        # Whether a kill or a reboot has left work whose outcome the model does not predict.
        self.is_abandoned = False
        # Writes that the sandbox must hold in the end, and writes that may be in a backup instead.
        self.kept, self.saved = set(), set()

    def call(self, module, kill=None, **options):
        self.watch.arm()
        if kill:
            strike, countdown = kill[0], itertools.count(kill[1], -1)
            self.watch.thereafter = lambda act: (
                strike(act, self.watch) if not act.line.startswith("sync") and next(countdown) == 0 else act.proceed()
            )
        result = self.watch.lifeboat.attempt(module, health=self.world.health, **options)
        self.watch.raise_mishaps()
        if result.code == "transaction-abandoned":
            self.is_abandoned = True
        return result

    def step(self, goal, kill=None):
        opened = self.open or Open(f"model-{next(self.numbers)}", self.current)
        options = {"container_id": opened.original, "transaction_id": opened.id, "state": goal}
        return opened, self.call("sandbox_recreate", kill, **options)

    def write(self, container, into):
        # Only the plain container has a volume.
        directories = ["sandbox"] if self.world.gateway else ["sandbox", "sandbox/db"]
        files = {f"{directory}/note-{next(self.numbers)}" for directory in directories}
        assert self.world.run_in(container, f"cd /; touch {' '.join(files)}") == 0
        into |= files

    def settled(self):
        (self.current,) = self.world.containers()
        self.open, self.is_abandoned = None, False
        assert self.world.outline_of(self.current) == self.world.outline
        assert self.kept <= self.world.state(self.current).keys()
        assert not self.world.has_open_work()

    @precondition(lambda self: not self.is_abandoned)
    @rule(goal=goals, kill=st.none() | st.none() | kills)
    def take_a_step(self, goal, kill):
        was_open = self.open
        self.open, result = self.step(goal, kill)
        if self.is_abandoned:
            return
        if goal == "rolled_back":
            assert result.get("failed") is None, result
            assert result["changed"] == bool(was_open), result
        elif was_open and FORWARDS.index(goal) <= FORWARDS.index(was_open.state):
            assert result["changed"] is False, result
            assert result["transaction"]["state"] == was_open.state, result
            return
        elif self.open.is_stale:
            assert result.code == "original-ran-since-save", result
            goal = "rolled_back"
        else:
            assert result["transaction"]["state"] == goal, result
        self.open.state = goal
        if goal in ("committed", "rolled_back"):
            original = self.open.original
            self.settled()
            assert (self.current == original) == (goal == "rolled_back")

    @precondition(lambda self: self.open and not self.is_abandoned)
    @rule(goal=goals)
    def someone_else_takes_a_step(self, goal):
        result = self.call("sandbox_recreate", container_id=self.open.original, transaction_id="other", state=goal)
        assert result.code == "sandbox-busy", result
        assert result["changed"] is False, result

    @rule(kill=st.none() | kills)
    def recover(self, kill=None):
        was_abandoned = self.is_abandoned
        result = self.call("sandbox_recover", kill)
        if result.code == "transaction-abandoned":
            return
        assert not result.get("failed"), result
        outcome = result["sandboxes"][0]["outcome"]
        if outcome == "deferred":
            # A kill before the step's first act leaves the lease of the step before.
            assert self.open, result
            assert result["changed"] is False, result
        else:
            assert was_abandoned or (outcome, self.open) == ("healthy", None), result
            self.settled()
            assert self.world.leftovers() == []

    @precondition(lambda self: self.open)
    @rule()
    def void_the_lease_as_a_reboot_does(self):
        for file in (directory / "journal.json" for directory in journal_folders(self.world.name)):
            journal = json.loads(file.read_text()) if file.exists() else {}
            if lease := (journal.get("transaction") or {}).get("lease"):
                file.write_text(file.read_text().replace(lease["boot_id"], "another-boot"))
        self.is_abandoned = True

    @precondition(lambda self: self.open and not self.is_abandoned and self.open.state != "prepared")
    @precondition(lambda self: not self.world.gateway)
    @rule()
    def someone_runs_the_original(self):
        self.world.client.start(self.open.original)
        self.write(self.open.original, self.kept)
        self.open.is_stale = True

    @rule()
    def the_agent_writes(self):
        for container in self.world.running() if not self.is_abandoned else ():
            self.write(container, self.kept if container == self.current else self.saved)

    @invariant()
    def there_is_a_container_and_only_one_runs(self):
        assert 1 <= len(self.world.containers()) <= 2
        assert len(self.world.running()) <= 1 or self.open.is_stale

    def teardown(self):
        self.void_the_lease_as_a_reboot_does()
        self.recover()
        assert self.open is None
        held = [self.world.state(self.current), *map(self.world.read_backup, self.world.backups())]
        assert self.saved <= {path for files in held for path in files}


@pytest.mark.parametrize(
    ("kind", "batch"),
    [
        *(pytest.param("plain", n, marks=pytest.mark.sweep) for n in range(12)),
        *(pytest.param("openshell", n, marks=pytest.mark.full_size) for n in range(4)),
    ],
)
def test_the_transaction_does_what_its_model_says(stage, request, kind, batch):
    quick = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    limits = settings(
        max_examples=4 if request.config.option.everything else 2,
        stateful_step_count=12,
        phases=[Phase.generate],
        **quick,
    )
    with stage.world(kind) as (world, watch):
        machine = seed(request.config.option.seed * 100 + batch)(lambda: Transactions(world, watch))
        run_state_machine_as_test(machine, settings=limits)
