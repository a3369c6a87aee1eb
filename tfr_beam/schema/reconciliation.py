"""Reconciling the saved schemas of several splits or partitions, for reading."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tfr_beam.errors import Place, quoted
from tfr_beam.schema.inference import Seen, Survey
from tfr_beam.schema.layout import Column, Content, Key, Layout
from tfr_beam.schema.tensors import shown
from tfr_beam.schema.unification import unify_layouts


def _get_defaults(layout: Layout) -> dict[Key, object]:
    return {column.key: column.default for column in layout.columns if column.default is not None}


def find_common_layout(layouts: Sequence[Layout]) -> Layout | None:
    """Return a layout that gives the records of each of `layouts` the values that their own layout gives.

    Args:
        layouts: One or more layouts.

    Returns:
        The first layout if all are equal, or else their unification. None if their types conflict, or if
        they differ in defaults, in the features that are in use, or in a `features.json`.
    """
    first, *others = layouts
    if all(layout == first for layout in others):
        return first
    if any(layout.tfds_file or _get_defaults(layout) != _get_defaults(first) for layout in layouts):
        return None
    unified = unify_layouts(layouts)
    if unified is None or any(not layout.ignored <= unified.ignored for layout in layouts):
        return None
    return replace(unified, exhaustive=first.exhaustive)


def _describe_type(column: Column) -> str:
    dtype = column.tensor.dtype if column.tensor else str(column.kind)
    encoding = f" stored as {column.tensor.encoding}" if column.tensor and column.tensor.is_packed else ""
    return f"{dtype} of shape {shown(column.dims)}{encoding}"


def find_type_conflict(layouts: Mapping[str, Layout]) -> str | None:
    """Describe a feature that no one column can hold, or return None. `layouts` are keyed by their paths."""
    declarations: dict[Key, tuple[str, Column]] = {}
    for path, layout in layouts.items():
        for column in (replace(column, default=None) for column in layout.columns if not column.is_untyped):
            first_path, first = declarations.setdefault(column.key, (path, column))
            if first != column and unify_layouts([Layout((first,)), Layout((column,))]) is None:
                return (
                    f"feature {quoted(str(column.key))} is {_describe_type(first)} in {first_path}, "
                    f"but {_describe_type(column)} in {path}"
                )
    return None


def build_type_profile(layout: Layout) -> Survey:
    """Return a profile of no records from which inference gives the scalars, lists and binary of `layout`."""
    seen = {}
    for column in (column for column in layout.columns if not column.is_untyped):
        min_count, max_count = (1, 1) if not column.dims else (0, 1 if column.max_count == 1 else 2)
        is_binary = column.content == Content.BINARY
        seen[column.key, int(column.kind)] = Seen(0, min_count, max_count, is_binary, Place())
    return Survey(0, seen)


def widen_layout(layout: Layout, unified: Layout, should_add: Callable[[Key], bool]) -> Layout:
    """Return `layout` with the Arrow types of `unified`, or `layout` itself if nothing changes.

    A column whose type is unchanged keeps its fixed length and its presence, so it stays dense in NumPy.

    Args:
        layout: The layout of some of the files.
        unified: The layout of all the files.
        should_add: Whether to add a column that only `unified` has.
    """
    own = {column.key: column for column in layout.columns}

    def should_take(column: Column) -> bool:
        if column.key not in own:
            return should_add(column.key)
        return not own[column.key].arrow_field().equals(column.arrow_field(), check_metadata=True)

    taken = {column.key: column for column in unified.columns if should_take(column)}
    if not taken:
        return layout
    merged = own | taken
    columns = (merged[column.key] for column in unified.columns if column.key in merged)
    return replace(Layout.of(columns, layout.ignored), exhaustive=layout.exhaustive)
