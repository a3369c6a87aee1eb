"""JSON Lines in which each line has few of the input's many keys."""

import json

import pytest

from tests.support.tables import converted, expected, write_files
from tfr_beam.analysis.criteria import Criteria
from tfr_beam.tables import json_source, json_sparse
from tfr_beam.tables.converting import Conversion
from tfr_beam.tables.json_source import JsonSource
from tfr_beam.tables.source import Wishes


def test_json_source_new_key_in_each_line_takes_cells_in_proportion_to_lines(tmp_path):
    line_count = 2100
    lines = (json.dumps({"id": index, "clicks": {f"item{index}": 1}}) for index in range(line_count))
    source = JsonSource(write_files(tmp_path, "jsonl", "\n".join(lines)), None)
    [part] = source.parts()
    settled = Conversion(source, Wishes()).settle([(part, source.survey(part))])
    assert sum(rows.batch.nbytes for rows in source.read(settled.parts[0], settled)) < 5000 * line_count
    rows = expected(*({"id": index, f"clicks/item{index}": 1} for index in range(line_count)))
    assert converted(source)[:2] == (rows, [])


def test_json_source_narrow_lines_beside_a_wide_one_give_short_batches(tmp_path):
    content = json.dumps(dict.fromkeys(map(str, range(1500)), 1)) + '\n{"0":1}' * 4000
    source = JsonSource(write_files(tmp_path, "jsonl", content), None)
    [part] = source.parts()
    settled = source.settle([(part, source.survey(part))], Wishes())
    row_counts = [rows.batch.num_rows for rows in source.read(settled.parts[0], settled)]
    assert sum(row_counts) == 4001
    assert max(row_counts) == json_sparse.MAX_PRUNED_ROW_COUNT


LINES = [
    '{"id":1,"o":{"a":0.1,"p":{"q":"x"}}}',
    '{"id":2,"o":null,"n":null}',
    '{"o":{"b":123456789.0,"p":null},"boxes":[]}',
    '{"o":{},"boxes":[{"x":1,"y":2}]}',
    "{}",
    '{"feature_lists":{"s":[[1],[2]]}}',
    '{"id":3,"feature_lists":{"t":[]},"o":{"a":1e300}}',
]


@pytest.mark.parametrize("extra_lines", [[], ["bad", '{"o":5}', '{"o":{"p":"y"}}']], ids=["duckdb", "python"])
@pytest.mark.parametrize("criteria", [{}, {"where": "id IS NULL"}, {"select": '"o/a", id + 1 AS next'}])
@pytest.mark.parametrize(("dense_column_count", "cell_count"), [(1000, 20), (0, 1), (0, 8)])
def test_json_source_split_batches_equal_one_batch(
    tmp_path, monkeypatch, extra_lines, criteria, dense_column_count, cell_count
):
    source = JsonSource(write_files(tmp_path, "jsonl", "\n".join(LINES + extra_lines + ["{}"] * 60)), None)
    wishes = Wishes(criteria=Criteria.of(**criteria))
    expected_result = converted(source, wishes)
    monkeypatch.setattr(json_sparse, "MAX_DENSE_COLUMN_COUNT", dense_column_count)
    monkeypatch.setattr(json_sparse, "MAX_CELL_COUNT", cell_count)
    monkeypatch.setattr(json_sparse, "MAX_PRUNED_CELL_COUNT", cell_count)
    batch_sizes, parse_lines = [], json_source._parse_lines
    monkeypatch.setattr(
        json_source, "_parse_lines", lambda *args: batch_sizes.append(len(args[1])) or parse_lines(*args)
    )
    assert converted(source, wishes) == expected_result
    assert len(batch_sizes) > 1
