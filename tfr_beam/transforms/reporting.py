"""What transforms report: counters and bad records."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import apache_beam as beam
from apache_beam.metrics import Metrics

from tfr_beam.errors import BadRecord
from tfr_beam.transforms.element_types import Taking
from tfr_beam.transforms.ledger import in_one_window, ledger_of

NAMESPACE = "tfr_beam"
NAMES_AS_COUNTERS, NAME_MARK = 50, ": "
BAD, FACTS = "bad", "facts"
# Beam's Dataflow client takes a counter with one of these suffixes for part of a distribution, and drops it.
# Such a name is escaped by a trailing underscore, and so is one that already looks escaped.
_RESERVED_SUFFIX = re.compile(r"_(?:COUNT|MIN|MAX|MEAN)_*\Z")


def count(name: str, amount: int = 1) -> None:
    Metrics.counter(NAMESPACE, f"{name}_" if _RESERVED_SUFFIX.search(name) else name).inc(amount)


def unescape_counter_name(name: str) -> str:
    """Return the name that was passed to `count` for the counter that a runner reports as `name`."""
    return name.removesuffix("_") if _RESERVED_SUFFIX.search(name) else name


def report_names(name: str, values: Iterable[object]) -> None:
    """Add to a metric that is a set of strings.

    Dataflow does not give such sets back to the program, so the first few also name a counter each.
    """
    for number, value in enumerate(map(str, values)):
        Metrics.string_set(NAMESPACE, name).add(value)
        if number < NAMES_AS_COUNTERS:
            count(f"{name}{NAME_MARK}{value}")


def set_aside(records: Iterable[BadRecord], salvage: bool) -> Iterator[beam.TaggedOutput]:
    """Raise at the first bad record or, with `salvage`, send each to the error handler."""
    for record in records:
        if not salvage:
            raise record.error()
        if record.kind in ("record", "row", "line", "image"):
            count("bad_records")
        elif record.data:
            count("damaged_spans")
            count("damaged_bytes" if record.kind == "span" else "broken_stream_bytes", len(record.data))
        else:
            count("file_faults")
        yield beam.TaggedOutput(BAD, record)


def in_order(bad: dict[int, BadRecord]) -> Iterator[BadRecord]:
    return (bad[row] for row in sorted(bad))


def _run_check(_: Any, check: Callable[[Iterable[Any]], None], facts: Iterable[Any]) -> bool:
    check(facts)
    return True


class Salvaging(Taking):
    """A transform that stops at a bad record, unless it has an error handler."""

    _handler: Any = None

    def with_error_handler(self, error_handler: Any) -> Self:
        """Send each bad record to a Beam `ErrorHandler`, as a `BadRecord`, and go on with the good ones."""
        self._handler = error_handler
        return self

    @property
    def salvage(self) -> bool:
        return self._handler is not None

    def _apply(
        self,
        pcoll: Any,
        label: str,
        fn: beam.DoFn,
        *arguments: Any,
        check: Any = None,
        sets_aside: bool = True,
    ) -> Any:
        """Run a DoFn that uses `set_aside`, and return its main output.

        `check` is a function of all that the DoFn tags as FACTS. No writer commits until it has returned.
        """
        salvage = self.salvage and sets_aside
        tags = [*([BAD] if salvage else []), *([FACTS] if check else [])]
        if not tags:
            return pcoll | label >> beam.ParDo(fn, *arguments)
        outputs = pcoll | label >> beam.ParDo(fn, *arguments).with_outputs(*tags, main="good")
        outputs.good.element_type = fn.get_type_hints().simple_output_type(label)
        if salvage:
            outputs[BAD].element_type = BadRecord
            self._handler.add_error_pcollection(outputs[BAD])
        if check and pcoll.is_bounded:  # An unbounded one has no end at which to check.
            outputs[FACTS].element_type = beam.typehints.Any
            facts = beam.pvalue.AsIter(in_one_window(outputs[FACTS], "Facts"))
            start = pcoll.pipeline | f"StartCheck{label}" >> beam.Impulse()
            ledger_of(pcoll.pipeline).add_signal(
                start | f"Check{label}" >> beam.Map(_run_check, check, facts)
            )
        return outputs.good
