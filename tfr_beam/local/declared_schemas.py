"""The schemas that are declared for a scan: the one that the user named, or those saved beside the files."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tfr_beam.analysis.sql.names import may_refer_to
from tfr_beam.errors import DataError, DeniedError, UsageError, quoted
from tfr_beam.local.kept import kept
from tfr_beam.local.sampling import spread
from tfr_beam.local.scan_spec import ScanSpec
from tfr_beam.schema.beside import schemas_beside
from tfr_beam.schema.inference import Survey
from tfr_beam.schema.layout import Column, Key, Layout
from tfr_beam.schema.reconciliation import (
    build_type_profile,
    find_common_layout,
    find_type_conflict,
    widen_layout,
)
from tfr_beam.schema.sources import as_layout
from tfr_beam.storage.filesystem import Entry


class DeclaredSchema(NamedTuple):
    """A layout and its file. `path` is empty if it has none, and is the first of several if `is_unified`."""

    layout: Layout
    path: str
    is_unified: bool = False


SchemasByFile = Mapping[Entry, DeclaredSchema | None]


def _load_schema(path: str) -> DeclaredSchema:
    """The user did not choose a schema that is found, so it must list every feature."""
    layout = as_layout(path)
    return DeclaredSchema(replace(layout, exhaustive=not layout.partial), path)


def _list_layouts(schemas: SchemasByFile) -> dict[str, Layout]:
    return {schema.path: schema.layout for schema in schemas.values() if schema}


def _unify_schemas(schemas: SchemasByFile) -> DeclaredSchema | None:
    """Return one schema for all the files, or None if a non-empty file has none or they are incompatible."""
    layouts = _list_layouts(schemas)
    if layouts and all(schema or file.size == 0 for file, schema in schemas.items()):
        path, first = next(iter(layouts.items()))
        if unified := find_common_layout(list(layouts.values())):
            return DeclaredSchema(unified, path, unified is not first)
    return None


def _describe_uninferable_part(column: Column) -> str | None:
    """Return which part of `column` inference cannot find in the records, or None."""
    if column.is_nested or column.tensor:
        return "shape"
    return None if column.default is None else "default"


def _find_tfds_tensors(schemas: SchemasByFile) -> str | None:
    """Return the path of a `features.json` that has tensor types."""
    layouts = _list_layouts(schemas)
    return next((path for path, layout in layouts.items() if layout.tfds_file and layout.has_tensors), None)


class DeclaredSchemas:
    """Loads and unifies the declared schemas of a scan, each on first use. It reads no records."""

    def __init__(self, spec: ScanSpec) -> None:
        self._spec = spec
        path = os.fspath(spec.schema) if isinstance(spec.schema, str | os.PathLike) else ""
        self.named = None if spec.schema is None else DeclaredSchema(as_layout(spec.schema), path)
        self._by_path: dict[str, DeclaredSchema] = {}

    def _load_schemas(self, paths: Mapping[Entry, str | None]) -> dict[Entry, DeclaredSchema | None]:
        """Return the schema at each file's path. A path is loaded only once."""
        for path in filter(None, paths.values()):
            if path not in self._by_path:
                self._by_path[path] = _load_schema(path)
        return {file: self._by_path[path] if path else None for file, path in paths.items()}

    @kept
    def paths_beside(self) -> dict[Entry, str | None]:
        """The path of the schema that is saved beside each selected file."""
        return schemas_beside(self._spec.selection, self._spec.selection.files)

    @kept
    def by_file(self) -> dict[Entry, DeclaredSchema | None]:
        """The schema of each selected file."""
        if self.named:
            return dict.fromkeys(self._spec.selection.files, self.named)
        return self._load_schemas(self.paths_beside)

    @kept
    def _by_skipped_file(self) -> dict[Entry, DeclaredSchema | None]:
        """The schemas of all skipped files if an expression could depend on them, or else of a sample."""
        selection, query = self._spec.selection, self._spec.query_options
        files = [] if self.named else selection.skipped_files
        if set(query.list_names()).issubset(selection.partitions.keys):
            files = list(spread(files))
        try:
            return self._load_schemas(schemas_beside(selection, files))
        except (DataError, DeniedError):  # Then the full input cannot be read, so no result can differ.
            return {}

    @kept
    def _selected(self) -> DeclaredSchema | None:
        return self.named or _unify_schemas(self.by_file)

    @kept
    def _by_any_file(self) -> dict[Entry, DeclaredSchema | None]:
        return self.by_file | self._by_skipped_file

    @kept
    def _full_input(self) -> DeclaredSchema | None:
        return _unify_schemas(self._by_any_file) if self._by_skipped_file else self._selected

    def _reconcile(self, should_add: Callable[[Key], bool]) -> DeclaredSchema | None:
        """Return the selected files' schema with the full input's types, or None if those need inference."""
        selected = self._selected
        if selected is None or self._full_input is selected:
            return selected
        if self._full_input is None:  # With tensors of TFDS, the full input is refused, so none can differ.
            return selected if _find_tfds_tensors(self._by_any_file) else None
        layout = widen_layout(selected.layout, self._full_input.layout, should_add)
        return selected if layout is selected.layout else DeclaredSchema(layout, selected.path, True)

    @kept
    def common(self) -> DeclaredSchema | None:
        """The one schema of the rows, or None if they need inference. It may be `partial`."""
        reconciled = self._reconcile(self._spec.includes_skipped_feature)
        return reconciled if reconciled or self._spec.rows_match_full_input else self._selected

    @kept
    def for_filter(self) -> DeclaredSchema | None:
        """The one schema of `where=`, or None if it needs inference. It may be `partial`."""
        return self._reconcile(lambda _: True)

    @kept
    def overlay(self) -> Layout | None:
        """The declared columns that replace inferred ones, since inference could not find their types."""
        if self._selected is None or self._selected.layout.partial:
            return self._selected and self._selected.layout
        columns = list(filter(_describe_uninferable_part, self._selected.layout.columns))
        return Layout.of(columns) if columns else None

    def profile_types(self) -> Survey:
        """Return the declared types as a profile, so that inference never makes a declared list a scalar."""
        profile = Survey()
        for layout in _list_layouts(self._by_any_file).values():
            profile.add(build_type_profile(layout))
        return profile

    @property
    def requires_inference_to_print(self) -> bool:
        """Whether `tfr-read` cannot print rows by each file's own schema."""
        if self.common or _find_tfds_tensors(self._by_any_file):
            return None in self.by_file.values() and not self.common
        return None in self.by_file.values() or self._spec.query_options.select is not None

    def _is_used_by_rows(self, key: Key) -> bool:
        select = self._spec.query_options.select
        is_selected = select is None or select.has_star or may_refer_to(select.list_names(), key)
        return is_selected and self._spec.decode_options.keeps(key)

    def _is_used_by_filter(self, key: Key) -> bool:
        where = self._spec.query_options.where
        return where is not None and may_refer_to(where.names, key)

    def find_type_conflict(self) -> str | None:
        """Describe a feature that two schemas of the selected files give different types, or return None."""
        return find_type_conflict(_list_layouts(self.by_file))

    def check_inference_is_lossless(self, *, for_filter: bool, for_rows: bool) -> None:
        """Raise `UsageError` if inference would lose a declared shape or default that the scan uses."""
        if self._selected:
            return
        remedy = "read them apart, or name one schema for all with `schema=`"
        if path := _find_tfds_tensors(self.by_file):
            raise UsageError(
                f"{path} describes only some of the inputs, and gives them types that inference "
                f"cannot find; {remedy}"
            )
        for path, layout in _list_layouts(self.by_file).items():
            for column in layout.columns:
                if (part := _describe_uninferable_part(column)) and (
                    (for_filter and self._is_used_by_filter(column.key))
                    or (for_rows and self._is_used_by_rows(column.key))
                ):
                    raise UsageError(
                        f"the inputs have no common schema, and inference would lose the {part} of "
                        f"{quoted(str(column.key))} that {path} declares; {remedy}"
                    )
