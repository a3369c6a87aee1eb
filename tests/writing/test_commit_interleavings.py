"""Every interleaving of the storage calls of two commits, with a failure at each call.

A crash is an attempt that takes no further step, so each explored state is also the result of a crash.
"""

import gc
import json
import os
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from tests.support.interleaving import Explorer
from tests.support.storage_model import BucketModel, DiskModel
from tfr_beam.inputs.manifest import Manifest, Shard
from tfr_beam.writing import commit, lock
from tfr_beam.writing.destination import Destination, Replaces
from tfr_beam.writing.plan import Assembled
from tfr_beam.writing.schema_file import SchemaFile, add_marker

MANIFEST, REFUSED = "_part.manifest.json", "refused"
MODELS = pytest.mark.parametrize("model", [BucketModel(), DiskModel()], ids=["bucket", "disk"])


@pytest.fixture(autouse=True)
def pause_garbage_collection():
    """The collector would repeatedly traverse the visited states."""
    gc.disable()
    yield
    gc.enable()


@dataclass(frozen=True)
class Run:
    """One run's shards. Those of all runs have equal sizes, so that a size cannot reveal a wrong one."""

    label: str
    shard_count: int = 1
    has_schema: bool = False
    keeps_manifest: bool = False
    replaces: Replaces = Replaces.ALL
    run_id: str | None = None
    began: float = 0.0  # Every file of the models has the time 1.

    def build_files(self):
        """Return the files of one committed set, by name."""
        files = {
            f"part-{index:05d}-of-{self.shard_count:05d}": f"{self.label}{index}".encode()
            for index in range(self.shard_count)
        }
        if self.keeps_manifest:
            files[MANIFEST] = Manifest(True, tuple(Shard(name, 1, 2) for name in files)).serialize()
        return files | ({"_schema.pb": add_marker(self.label.encode())} if self.has_schema else {})


class Scenario:
    """An output of `set_count` sets that holds `old_run`'s files, if any."""

    def __init__(self, model, monkeypatch, old_run=None, set_count=1):
        self.model, self.explorer = model, Explorer(model, monkeypatch)
        self._directories = [f"{model.root}/{index}" for index in range(set_count)]
        self._outputs, self._results = {"absent": {}}, {}
        files = {}
        if old_run:
            old_files = self._outputs[old_run.label] = old_run.build_files()
            old_files[min(name for name in old_files if name.startswith("part")) + ".idx"] = b"0 2"
            for directory in self._directories:
                for name, data in old_files.items():
                    model.put(files, f"{directory}/{name}", data, "old")
        self.initial_state = self.explorer.freeze(files)
        attempt_id = SimpleNamespace(uuid4=lambda: SimpleNamespace(hex=self.explorer.name))
        monkeypatch.setattr(commit, "uuid", attempt_id)
        monkeypatch.setattr(lock, "time", SimpleNamespace(sleep=lambda _: None))
        monkeypatch.setattr(lock, "MAX_TRIES", 2)

    def stage(self, state, run):
        """Return the state with `run`'s assembled shards, and a function that commits them and cleans up."""
        files, shard_sets = dict(state), []
        self._outputs[run.label] = run.build_files()
        for directory in self._directories:
            destination = Destination(
                f"{directory}/part", "", replaces=run.replaces, run=run.run_id or run.label, began=run.began
            )
            shards = [
                Assembled(0, index, f"{destination.scratch}/_{run.label}{index}", 1, 2)
                for index in range(run.shard_count)
            ]
            for shard in shards:
                self.model.put(files, shard.path, f"{run.label}{shard.number}".encode(), run.label)
            shard_sets.append((destination, shards))
        schema = SchemaFile(run.label.encode() if run.has_schema else None)
        extras = commit.Extras(run.keeps_manifest, schema_file=schema)

        def run_attempt(log_event):
            commit_id = commit.commit(shard_sets, extras).commit_id
            log_event("committed")
            for destination, _ in shard_sets:
                destination.remove_temporary_files(commit_id)

        return self.explorer.freeze(files), run_attempt

    def _read_set(self, state, directory):
        files = {
            os.path.basename(path): file.data
            for path, file in state
            if file and os.path.dirname(path) == directory
        }
        if MANIFEST in files and json.loads(files[MANIFEST])["state"] == "incomplete":
            return REFUSED
        labels = [label for label, expected in self._outputs.items() if files == expected]
        assert labels, f"a readable set has the wrong files: {files}"
        return labels[0]

    def read(self, state):
        """Return the label of the run whose output a reader gets, or `REFUSED`. Any mixture fails."""
        if state not in self._results:
            labels = {self._read_set(state, directory) for directory in self._directories}
            assert len(labels - {REFUSED}) <= 1, f"readable sets are from different runs: {labels}"
            self._results[state] = REFUSED if REFUSED in labels else labels.pop()
        return self._results[state]

    def check_repairable(self, states, run):
        """Assert that `run`, started later, commits its output from each of `states`."""
        for state in states:
            staged_state, attempt = self.stage(state, run)
            attempt = self._results.setdefault(run, attempt)  # One function, so that its nodes are shared.
            final_state, node = self.explorer.run(staged_state, self.explorer.start(run.label, attempt))
            assert node.events == ("committed",)
            assert self.read(final_state) == run.label


def list_temporary_paths(state):
    return [path for path, _ in state if ".tmp" in path]


def have_ended(nodes):
    return not any(node.request for node in nodes)


def have_committed(nodes):
    return any("committed" in node.events for node in nodes)


LATER_RUN = Run("z", began=2.0)
CASES = {
    "first write": (None, Run("a", 2, replaces=Replaces.NONE), 1),
    "same names": (
        Run("o", has_schema=True),
        Run("a", has_schema=True, replaces=Replaces.SAME_NAMES, began=2.0),
        1,
    ),
    "stale files": (Run("o", has_schema=True, keeps_manifest=True), Run("a", 2), 1),
    "kept manifest": (Run("o"), Run("a", keeps_manifest=True), 1),
    "two sets": (None, Run("a", replaces=Replaces.NONE), 2),
}
LARGE_CASES = ("same names", "stale files", "two sets")


@MODELS
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.integration] * (case in LARGE_CASES)) for case in CASES]
)
def test_commit_two_attempts_in_any_interleaving_end_complete(monkeypatch, model, case):
    old_run, run, set_count = CASES[case]
    scenario = Scenario(model, monkeypatch, old_run, set_count)
    explorer = scenario.explorer
    initial_state, attempt = scenario.stage(scenario.initial_state, run)
    attempts = [explorer.start(name, attempt) for name in ("first", "second")]
    crash_states, results = set(), set()
    for state, nodes in explorer.explore(initial_state, attempts):
        results.add(result := scenario.read(state))
        if have_committed(nodes):
            assert result == "a"
        else:  # Only an attempt that outlasts the clean-up may fail.
            assert not any(node.events for node in nodes)
            crash_states.add(state)
        if have_ended(nodes):
            assert result == "a"
            assert not list_temporary_paths(state)
    assert results == {"o" if old_run else "absent", REFUSED, "a"}
    explorer.check_merges()
    retry = explorer.start("retry", attempt)
    for state in crash_states:
        final_state, node = explorer.run(state, retry)
        assert node.events == ("committed",)
        assert scenario.read(final_state) == "a"
        assert not list_temporary_paths(final_state)


@MODELS
def test_commit_two_attempts_with_an_error_at_any_call_end_complete(monkeypatch, model):
    scenario = Scenario(model, monkeypatch, Run("o", 2))
    explorer = scenario.explorer
    initial_state, attempt = scenario.stage(scenario.initial_state, Run("a", 2))
    attempts = [explorer.start(name, attempt) for name in ("failing", "second")]
    states = set()
    for state, nodes in explorer.explore(initial_state, attempts, failing_index=0):
        states.add(state)
        if have_committed(nodes) or not nodes[1].request:
            assert scenario.read(state) == "a"
    assert {scenario.read(state) for state in states} == {"o", REFUSED, "a"}
    scenario.check_repairable(states, LATER_RUN)


@MODELS
@pytest.mark.integration
@pytest.mark.parametrize("keeps_manifest", [False, True])
def test_commit_late_duplicate_leaves_newer_run_complete(monkeypatch, model, keeps_manifest):
    """The newer run writes the names that the duplicate is to delete."""
    scenario = Scenario(model, monkeypatch, Run("o", 2, has_schema=True))
    explorer = scenario.explorer
    state, attempt = scenario.stage(scenario.initial_state, Run("a", keeps_manifest=keeps_manifest))
    initial_state, newer_attempt = scenario.stage(state, Run("b", 2, has_schema=True, began=0.5))
    attempts = [explorer.start("first", attempt), explorer.start("late", attempt)]
    attempts.append(explorer.start("newer", newer_attempt))

    def is_enabled(index, nodes):
        return index < 2 or (not nodes[0].request and "committed" in nodes[0].events)

    final_results = set()
    for state, nodes in explorer.explore(initial_state, attempts, is_enabled):
        result = scenario.read(state)
        if not nodes[2].request:
            final_results.add((result, nodes[2].events))
    assert final_results == {("b", ("committed",))}


@MODELS
@pytest.mark.parametrize("run_id", [None, "template"], ids=["two runs", "two launches of a template"])
@pytest.mark.parametrize("began", [0.0, 2.0], ids=["concurrent", "takeover"])
def test_commit_two_runs_in_any_interleaving_never_mix(monkeypatch, model, run_id, began):
    """Neither may overwrite, so at most one succeeds, and its output then stays."""
    scenario = Scenario(model, monkeypatch)
    explorer, first_run = scenario.explorer, Run("a", 2, replaces=Replaces.NONE, run_id=run_id)
    state, first = scenario.stage(scenario.initial_state, first_run)
    initial_state, second = scenario.stage(state, replace(first_run, label="b", began=began))
    states = set()
    for state, nodes in explorer.explore(
        initial_state, [explorer.start("a", first), explorer.start("b", second)]
    ):
        states.add(state)
        for node in nodes:
            assert "committed" not in node.events or scenario.read(state) == node.name
    assert {scenario.read(state) for state in states} == {"absent", REFUSED, "a", "b"}
    scenario.check_repairable(states, replace(LATER_RUN, run_id=run_id))
