"""Explores every interleaving of the storage calls of some deterministic functions.

A function's next call depends only on the responses that it has had, so it is advanced by replaying them.
Replays that reach equal call stacks and local variables are memoised as one `Node`, and `check_merges` tests
that they do behave alike. A global state is the content of storage and one node for each function.
"""

import errno
import os
import sys
from dataclasses import dataclass, field

from tests.support.storage_model import Failure
from tfr_beam import StorageError
from tfr_beam.storage.filesystem import Entry
from tfr_beam.writing.destination import Destination

INJECTED = Failure(errno.EIO)


class _Suspend(BaseException):
    """Ends a replay at the first call that has no recorded response."""


@dataclass(eq=False)
class Node:
    """A function after `responses`: its next `request`, or None if it has ended, and the events it logged."""

    name: str
    function: object
    responses: tuple = ()
    request: tuple | None = None
    events: tuple = ()
    children: dict = field(default_factory=dict)  # By response.
    steps: dict = field(default_factory=dict)  # The next storage state and node, by storage state.
    merged_responses: tuple | None = None  # Another history that leads to this node.


def _freeze_value(value):
    """Return a hashable copy of the data in `value`."""
    if value is None or isinstance(value, (str, bytes, int, float, Entry, Destination)):
        return value
    if isinstance(value, (list, tuple)):
        return tuple(map(_freeze_value, value))
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, dict):
        return tuple(value), tuple(map(_freeze_value, value.values()))
    if type(value).__module__.startswith("tfr_beam") and not isinstance(value, BaseException):
        return _freeze_value(vars(value))
    return type(value)


def _capture_stack(frame):
    """Return the position and the local variables of each frame from `frame` up to `Explorer.start`."""
    stack, frozen_by_id = [type(sys.exception())], {}
    while frame.f_code is not Explorer.start.__code__:
        stack += (id(frame.f_code), frame.f_lasti)
        for value in frame.f_locals.values():
            if id(value) not in frozen_by_id:
                frozen_by_id[id(value)] = _freeze_value(value)
            stack.append(frozen_by_id[id(value)])
        frame = frame.f_back
    return tuple(stack)


class Explorer:
    def __init__(self, model, monkeypatch):
        self.model, self.nodes = model, {}
        self._states, self._transitions = {}, {}
        model.install(monkeypatch, self._call, lambda: self.name)

    def _call(self, *request):
        if self._request is None and (response := next(self._responses, _Suspend)) is not _Suspend:
            if type(response) is Failure:
                raise OSError(response.errno, os.strerror(response.errno))
            return response
        if self._request is None:
            self._request, self._stack = request, _capture_stack(sys._getframe(1))
        raise _Suspend

    def start(self, name, function, responses=()):
        """Replay `function(log_event)`. It logs "failed" by raising `StorageError`."""
        self.name, self._responses, self._request, events = name, iter(responses), None, []
        self._stack = None
        try:
            function(events.append)
        except StorageError:
            events.append("failed")
        except _Suspend:
            pass
        key = name, function, self._request, self._stack, tuple(events)
        node = self.nodes.setdefault(key, Node(name, function, responses, self._request, tuple(events)))
        if responses != node.responses:
            node.merged_responses = responses
        return node

    def check_merges(self):
        """Assert that a second history of each node has the same successors as its first."""
        for node, responses in [(node, node.merged_responses) for node in self.nodes.values()]:
            for response, child in node.children.items() if responses else ():
                assert self.start(node.name, node.function, (*responses, response)) is child, node.request

    def freeze(self, files):
        """Return the one frozenset that stands for this content of storage."""
        state = frozenset(files.items())
        return self._states.setdefault(state, state)

    def _advance(self, node, response):
        if response not in node.children:
            node.children[response] = self.start(node.name, node.function, (*node.responses, response))
        return node.children[response]

    def step(self, state, node):
        """Apply the next request of `node`, and return the new state and node."""
        if (result := node.steps.get(state)) is None:
            transitions = self._transitions.setdefault(node.request, {})
            if state not in transitions:
                files = dict(state)
                response = getattr(self.model, node.request[0])(files, *node.request[1:])
                transitions[state] = self.freeze(files), response
            next_state, response = transitions[state]
            result = node.steps[state] = next_state, self._advance(node, response)
        return result

    def run(self, state, node):
        """Run `node` to its end with no other function, and return the final state and node."""
        while node.request:
            state, node = self.step(state, node)
        return state, node

    def explore(self, state, nodes, is_enabled=lambda index, nodes: True, failing_index=None):
        """Yield each reachable storage state and tuple of nodes, once.

        One call of the function at `failing_index` also fails, either before or after it takes effect.
        """
        pending = [(state, tuple(nodes), failing_index)]
        visited = set(pending)
        while pending:
            state, nodes, failing_index = pending.pop()
            yield state, nodes
            for index, node in enumerate(nodes):
                if not (node.request and is_enabled(index, nodes)):
                    continue
                next_state, next_node = self.step(state, node)
                successors = [(next_state, next_node, failing_index)]
                if index == failing_index:
                    failed_node = self._advance(node, INJECTED)
                    successors += [(state, failed_node, None), (next_state, failed_node, None)]
                for next_state, next_node, next_failing in successors:
                    successor = next_state, (*nodes[:index], next_node, *nodes[index + 1 :]), next_failing
                    if successor not in visited:
                        visited.add(successor)
                        pending.append(successor)
