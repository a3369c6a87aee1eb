"""One layout for the records of several layouts, such as those of the partitions of a data set."""

from collections.abc import Sequence
from dataclasses import replace

from tfr_beam.schema.layout import Column, Content, Key, Layout


def _make_optional(column: Column) -> Column:
    """Return the column for records of which some lack the feature, as inference would describe it."""
    if column.optional or column.key.in_lists:
        return column
    if column.tensor or column.is_nested:
        return replace(column, optional=True)
    is_scalar = column.shape == ()
    return replace(column, shape=None, optional=True, unwrapped=is_scalar, at_most_one=column.max_count == 1)


def _unify_columns(first: Column, second: Column) -> Column | None:
    if first == second:
        return first
    if first.is_untyped or second.is_untyped:
        return _make_optional(second if first.is_untyped else first)
    shape = first.feature_shape.merge(second.feature_shape)
    if shape is None or (first.kind, first.default) != (second.kind, second.default):
        return None
    contents = {first.content, second.content}
    content = Content.BINARY if Content.BINARY in contents else Content.NOT_SAID
    column = replace(first, content=first.content if len(contents) == 1 else content)
    if first.dims == second.dims and first.tensor == second.tensor:
        column = replace(column, at_most_one=first.at_most_one and second.at_most_one)
        return _make_optional(column) if second.optional else column
    if first.has_converted_dtype or second.has_converted_dtype or first.default is not None:
        return None
    column = replace(
        column.with_shape(shape), optional=first.optional or second.optional or None in shape.dims
    )
    return replace(column, at_most_one=not shape.is_nested and first.max_count == second.max_count == 1)


def unify_layouts(layouts: Sequence[Layout]) -> Layout | None:
    """Find the layout that decodes the records of each of several layouts.

    A feature that only some have becomes optional. Lengths that differ become a variable length, and so does
    the first dimension of a nested feature.

    Args:
        layouts: One or more layouts, with no projection or partitions.

    Returns:
        The unified layout, or None if a feature's kind, default or inner shape differs among them.
    """
    variants: dict[Key, list[Column]] = {}
    for layout in layouts:
        for column in layout.columns:
            variants.setdefault(column.key, []).append(column)
    columns = []
    for unified, *others in variants.values():
        for other in others:
            if (merged := _unify_columns(unified, other)) is None:
                return None
            unified = merged
        columns.append(unified if len(others) + 1 == len(layouts) else _make_optional(unified))
    if len(columns) > len(layouts[0].columns):
        columns.sort(key=lambda column: column.key)
    return Layout.of(columns, (key for layout in layouts for key in layout.ignored))
