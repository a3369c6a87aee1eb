"""`where` and `sample`, against plain Python, in commands, Datasets and transforms."""

import math
import os
import pickle
import random
import re
import sys

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to
from hypothesis import given, settings
from hypothesis import strategies as st

import tfr_beam
from tests.support.data import (
    HARD,
    RETRIED,
    TWO_PROCESSES,
    counters,
    example,
    frames,
    json_rows,
    numbered,
    pipeline,
    put,
    schema,
    shards,
    snapshot,
    tf_read_all,
    write,
)
from tests.support.installing import run
from tfr_beam import DataError, Dataset, UsageError
from tfr_beam.analysis import sieve
from tfr_beam.records import reader

PAYLOADS, ROWS = numbered(900)


def random_rows(rng, count):
    """The first row shows each feature's kind and that `zs` is a list."""
    rows = [{"n": 0, "f": 0.5, "a/b": "red", "zs": [1, 2], "pad": "x"}]
    for _ in range(count):
        row = {
            "n": rng.randrange(-5, 6),
            "f": rng.choice([0.25, -1.5, 3.0, math.nan]),
            "a/b": rng.choice(["red", "green", "", "é"]),
            "zs": [rng.randrange(5) for _ in range(rng.randint(1, 3))],
            "pad": "x" * rng.choice([1, 300]),
        }
        rows.append({name: value for name, value in row.items() if rng.random() < 0.85})
    return rows


def _if_there(name, test):
    """SQL's three values: None stands for null, which is also what NaN is."""
    return lambda row: None if (value := row.get(name)) is None or value != value else test(value)


TERMS = {
    "n > 1": _if_there("n", lambda n: n > 1),
    "n % 2 = 0": _if_there("n", lambda n: n % 2 == 0),
    "f > 0.25": _if_there("f", lambda f: f > 0.25),
    "f IS NULL": lambda row: math.isnan(row.get("f", math.nan)),
    "\"a/b\" IN ('red', 'é')": _if_there("a/b", lambda text: text in ("red", "é")),
    "list_contains(zs, 3)": _if_there("zs", lambda zs: 3 in zs),
    "zs[1] < len(zs)": _if_there("zs", lambda zs: zs[0] < len(zs)),
}


def _joined(word, left, right):
    def test(row):
        values, decisive = (left[1](row), right[1](row)), word == "OR"
        return decisive if decisive in values else None if None in values else not decisive

    return f"({left[0]} {word} {right[0]})", test


def _negated(term):
    return f"(NOT {term[0]})", lambda row: None if (value := term[1](row)) is None else not value


CONDITIONS = st.recursive(
    st.sampled_from(list(TERMS.items())),
    lambda inner: st.builds(_joined, st.sampled_from(["AND", "OR"]), inner, inner) | inner.map(_negated),
    max_leaves=4,
)


@settings(max_examples=60)
@given(CONDITIONS, st.integers(), st.sampled_from([200, 3000, 1 << 20]), st.sampled_from(["", "GZIP"]))
def test_a_dataset_keeps_what_python_keeps(tmp_path_factory, condition, seed, block_size, compression):
    rows, (text, test) = random_rows(random.Random(seed), 80), condition
    path = write(tmp_path_factory.mktemp("where") / "in", map(example, rows), compression)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "BLOCK_BYTES", block_size)
        patch.setattr(sieve, "HELD_BYTES", 3 * block_size)
        data, kept = Dataset(path, where=text), [example(row) for row in rows if test(row)]
        assert list(data.records()) == kept and len(data) == data.to_arrow().num_rows == len(kept)


@pytest.mark.parametrize(
    ("term", "flags"),
    list(
        zip(TERMS, [(), RETRIED, TWO_PROCESSES, ("--num_shards=3",), ("--compression=gzip",)], strict=False)
    ),
)
def test_reshard_keeps_the_same_bytes_in_the_same_order(tmp_path, reshard, flags, term):
    rows = random_rows(random.Random(term), 700)
    write(tmp_path / "in/a", map(example, rows[:500]))
    write(tmp_path / "in/b.gz", map(example, rows[500:]), "GZIP")
    said = reshard("--where", f"NOT ({term})", *flags).err
    kept = [example(row) for row in rows if TERMS[term](row) is False]
    assert tf_read_all(tmp_path / "out") == kept
    assert flags == RETRIED or f"Dropped {len(rows) - len(kept)} records by --where" in said


@pytest.mark.parametrize(
    "more", [(), ("--shuffle", "--seed=1"), ("--sharding=round_robin", "--num_shards=2")]
)
def test_large_records_that_are_mostly_kept_in_a_bucket(tmp_path, cli, gcs, small_ranges, more):
    """Such records are staged as pointers into the input."""
    payloads = [example(id=n, pad="x" * 200) for n in range(300)]
    source = gcs.put("in", frames(payloads))
    cli(
        "reshard",
        source,
        "--output",
        gcs / "out/",
        "--where",
        "id % 9 > 0 AND id NOT BETWEEN 99 AND 160",
        *more,
    )
    written = tf_read_all(gcs.download("out/", tmp_path))
    kept = [its for n, its in enumerate(payloads) if n % 9 and not 99 <= n <= 160]
    assert sorted(written) == sorted(kept) and (written == kept) == (not more)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("X = 6", [0]),
        ("x = 7", [0]),
        ('"a.b" = 1 AND "a/b" = 2 AND a_b = 3 AND "#size" = 5', [0]),
        ('"quo""te\n" IS NOT NULL', [0]),
        ("list_contains(i, 9007199254740993) AND NOT list_contains(i, 9007199254740992)", [0]),
        ("f[1] IS NULL AND f[2] > 1e38 AND f[5] = 1e-45", [0]),
        ("len(f) = 0", [1]),
        ("feature_lists.i[1][2] = 2 AND \"s/t\"[2][1] = 'b'", [0]),
        ('octet_length("image/encoded") = 5', [1]),
        ("i IS NULL", [2]),
        ("true", [0, 1, 2]),
    ],
)
def test_hard_names_and_values(tmp_path, where, kept):
    assert list(Dataset(write(tmp_path / "in", HARD), where=where).records()) == [HARD[n] for n in kept]


def test_a_float_equals_the_number_that_it_prints_as(tmp_path):
    path = write(tmp_path / "in", [example(x=0.1), example(x=0.2)])
    assert [len(Dataset(path, where=its)) for its in ("x = 0.1", "x > 0.1", "x IN (0.1, 0.2)")] == [1, 1, 2]


def test_a_name_is_never_sql(tmp_path):
    name = "a\") OR true; DROP TABLE x; --'"
    path = write(tmp_path / "in", [example({name: n}) for n in range(4)])
    quoted = '"' + name.replace('"', '""') + '"'
    data = Dataset(path, where=f"{quoted} > 1", select=f"*, {quoted} + 1 AS next")
    assert data.to_arrow().to_pylist() == [{name: 2, "next": 3}, {name: 3, "next": 4}]


REFUSED = {
    "id >": "syntax error",
    "id + 1": "true or false",
    "nmae = 'a'": "did you mean name?",
    "id > avg(id)": "works on many records",
    "row_number() OVER () < 5": "window",
    "id IN (SELECT 1)": "subquery",
    "unnest(xs) > 1": "many rows",
    "random() < 0.5": "use --sample",
    "now() > '2020-01-01'": "differ from run to run",
    "isnan(xs[1])": "IS NULL",
    "xs[0] > 1": "from 1",
    "xs > 1": "xs is FLOAT[]",
    "id > 1, id < 5": "one expression",
    "true FROM read_text('secret')": "no clause",
    "true; COPY (SELECT 1) TO 'made'": "only expressions",
    "true; INSTALL httpfs": "only expressions",
    "(SELECT count(*) FROM 'http://127.0.0.1/a.csv') > 0": "subquery",
    "getenv('HOME') = ''": "getenv",
}


@pytest.mark.parametrize("where", REFUSED)
def test_a_wrong_expression_is_one_line_before_any_work(tmp_path, monkeypatch, cli, where):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "in", PAYLOADS)
    for command in (["count"], ["read"], ["to-json", "--output=out/"], ["reshard", "--output=out/"]):
        ran = cli(*command, "in", "--where", where, status=2)
        assert REFUSED[where] in ran.err and ran.err.count("\n") == 1 and not ran.out
    assert os.listdir() == ["in"]


def test_a_name_that_fits_two_features_is_refused(tmp_path):
    with pytest.raises(UsageError, match="could mean any of 'AB', 'ab'"):
        len(Dataset(write(tmp_path / "in", [example(ab=1, AB=2)]), where="Ab = 1"))


def test_a_record_that_an_expression_fails_on_is_bad_and_the_counts_add_up(tmp_path, cli, reshard):
    payloads = [example(code="oops" if n % 50 == 7 else str(n % 300)) for n in range(1000)]
    write(tmp_path / "in", payloads)
    options = "--where", "code::INT % 2 = 0", "--sample=0.8", "--seed=1", "--dedup"
    assert f"offset {len(frames(payloads[:7]))}" in cli("count", tmp_path / "in", *options[:2], status=1).err
    assert "--dead_letter" in reshard(*options, status=1).err and not snapshot(tmp_path / "out")
    said = reshard(*options, "--dead_letter", f"{tmp_path}/bad/").err
    where, sample, duplicates, written, bad = map(int, re.findall(r"(?:Dropped|Wrote|aside) (\d+)", said))
    assert (where, bad) == (480, 20) and sample + duplicates + written == 500 and sample and duplicates
    assert len(set(tf_read_all(tmp_path / "out"))) == written and len(json_rows(tmp_path / "bad")) == 20
    assert cli("count", tmp_path / "in", "--where", "code <> 'oops' AND code::INT = 0").out == "4\n"


@pytest.mark.parametrize("job", ["to-json", "to-parquet", "reshard"])
def test_empty_batches_cost_no_shards(tmp_path, cli, small_ranges, job):
    path, counts = write(tmp_path / "in", PAYLOADS), []
    for n, where in enumerate(["true", "id // 40 % 2 = 0", "false"]):
        cli(job, path, "--output", f"{tmp_path}/{n}/", "--where", where, "--splittable=false")
        counts.append(len(shards(tmp_path / str(n))))
    assert counts == [1, 1, 1]


def test_a_condition_on_a_partition_key_skips_folders(tmp_path, cli):
    for day in (1, 2):
        write(tmp_path / f"in/day={day}/a", PAYLOADS[:10])
    put(tmp_path / "in/day=3/a", frames(PAYLOADS[:10]) + b"damage")
    said = cli(
        "to-json", tmp_path / "in", "--output", f"{tmp_path}/out/", "--where", "day < 3 AND id = day"
    ).err
    assert json_rows(tmp_path / "out") == [ROWS[day] | {"day": day} for day in (1, 2)]
    assert "Skipped 1 file" in said
    assert "in/day=3" in cli("count", tmp_path / "in", "--where", "day < 3 OR id = 0", status=1).err
    assert cli("count", tmp_path / "in", "--where", "day = 9").out == "0\n"


def test_positions_count_the_records_that_are_kept(tmp_path, small_ranges):
    write(tmp_path / "in/a", PAYLOADS[:500])
    write(tmp_path / "in/b", PAYLOADS[500:])
    data = pickle.loads(pickle.dumps(Dataset(tmp_path / "in", where="id % 7 = 3", features=["name"])))
    names = [row["name"] for row in ROWS[3::7]]
    assert [row["name"] for row in data] == names == [data[n]["name"] for n in range(len(data))]
    assert data.take([-1, 2]).to_pydict() == {"name": [names[-1], names[2]]}
    with pytest.raises(IndexError):
        data[len(names)]


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_share_the_records_that_are_kept(tmp_path, small_ranges, compression, shuffle):
    for n in range(3):
        write(tmp_path / f"in/{n}", PAYLOADS[300 * n : 300 * n + 300], compression)
    seed = 1 if shuffle else None
    data = Dataset(tmp_path / "in", where="id % 2 = 1 AND id > 200", select="id * 2 AS twice")
    ranks = [
        [
            n
            for its in data.numpy_batches(16, shuffle=shuffle, seed=seed, shard=(rank, 2))
            for n in its["twice"]
        ]
        for rank in range(2)
    ]
    assert sorted(ranks[0] + ranks[1]) == list(range(402, 1800, 4)) and len(ranks[0]) == len(ranks[1])


def test_a_datasets_bad_record_comes_after_those_before_it(tmp_path):
    records = Dataset(write(tmp_path / "in", [example(a="1"), example(a="x")]), where="a::INT = 1").records()
    assert next(records) == example(a="1")
    with pytest.raises(DataError, match="fails on it"):
        next(records)


def test_standard_input(tmp_path):
    with write(tmp_path / "in", PAYLOADS).open("rb") as stdin:
        ran = run(sys.executable, "-m", "tfr_beam", "read", "-", "--where=id=5", "--select=id", stdin=stdin)
    assert ran.stdout == '{"id":5}\n'


def test_one_seed_gives_one_sample_everywhere(tmp_path, cli, reshard):
    path = write(tmp_path / "in", PAYLOADS)
    sample = list(Dataset(path, sample=0.3, seed=5).records())
    for n, flags in enumerate([(), TWO_PROCESSES, RETRIED]):
        reshard("--sample=0.3", "--seed=5", *flags, out=n)
        assert tf_read_all(tmp_path / str(n)) == sample
    assert 220 < len(sample) < 320 and cli("count", path, "--sample=.3", "--seed=5").out == f"{len(sample)}\n"
    assert set(sample) < set(Dataset(path, sample=0.6, seed=5).records())
    assert len(set(sample) & set(Dataset(path, sample=0.3, seed=6).records())) < 120
    [seed] = re.findall(r"--seed (\d+)", reshard("--sample=0.5", out="drawn").err)
    assert tf_read_all(tmp_path / "drawn") == list(Dataset(path, sample=0.5, seed=int(seed)).records())


def test_a_sample_is_independent_of_splits(tmp_path, reshard):
    write(tmp_path / "in", PAYLOADS)
    reshard("--sample=0.5", "--seed=0", "--splits=a:1,b:1")
    assert all(170 < len(tf_read_all(tmp_path / "out" / name)) < 280 for name in "ab")


@pytest.mark.parametrize("options", [{"sample": 0.5}, {"seed": 1}, {"sample": 5, "seed": 1}, {"where": ""}])
def test_wrong_options(tmp_path, options):
    with pytest.raises(UsageError):
        Dataset(write(tmp_path / "in", PAYLOADS), **options)


def test_the_transform_on_records_and_on_batches(tmp_path):
    path, given_schema = write(tmp_path / "in", PAYLOADS), schema("feature { name: 'id' type: INT shape {} }")
    p = pipeline()
    records = p | "Read" >> tfr_beam.ReadFromTFRecord(path)
    rows = (
        records
        | tfr_beam.DecodeExamples(given_schema)
        | tfr_beam.FilterExamples("id < 3")
        | tfr_beam.ToRows()
    )
    assert_that(rows, equal_to([{"id": n} for n in range(3)]), label="Batches")
    for name, kept in {
        "Inferred": records | "a" >> tfr_beam.FilterExamples("id < 3"),
        "Given": p | beam.Create(PAYLOADS) | "b" >> tfr_beam.FilterExamples("id < 3", given_schema),
        "Reader": p | "c" >> tfr_beam.ReadFromTFRecord(path, where="id < 3"),
    }.items():
        assert_that(kept, equal_to(PAYLOADS[:3]), label=name)
    assert counters(p.run())["records_dropped_by_where"] == 4 * 897
    with pytest.raises(UsageError, match="needs a `schema=`"):
        _ = pipeline() | beam.Create(PAYLOADS) | tfr_beam.FilterExamples("id < 3")


@pytest.mark.parametrize(
    "computed",
    [
        "x - x",
        "1 + 0 * x",
        "abs(x / x)",
        "greatest(x - x, NULL)",
        "list_sum(xs)",
        "list_max(list_transform(xs, lambda item: item - item))",
        "CAST(text AS DOUBLE)",
    ],
)
def test_where_computed_nan_is_null(tmp_path, computed):
    path = write(tmp_path / "in", [example(x=math.inf, xs=[math.inf, -math.inf], text="nan")])
    assert len(Dataset(path, where=f"{computed} > 100")) == 0
    assert len(Dataset(path, where=f"({computed}) IS NULL")) == 1


def test_select_nan_guard_keeps_other_types_exact(tmp_path):
    path = write(tmp_path / "in", [example(ids=[2**53, 2**53 + 2], names=["a", "b"])])
    select = (
        "list_transform(ids, lambda id: id + 1) AS ids, list_transform(names, lambda n: upper(n)) AS names"
    )
    assert Dataset(path, select=select).to_arrow().to_pylist() == [
        {"ids": [2**53 + 1, 2**53 + 3], "names": ["A", "B"]}
    ]


@pytest.mark.parametrize(
    "where", ["CASE WHEN id > 0 THEN x END >= 0.7", "CASE WHEN id > 0 THEN coalesce(x, 0) >= 0.7 END"]
)
def test_where_integer_in_separate_comparison_keeps_float32(tmp_path, where):
    assert len(Dataset(write(tmp_path / "in", [example(id=1, x=0.7)]), where=where)) == 1


def test_where_integer_in_lambda_is_not_rounded(tmp_path):
    path = write(tmp_path / "in", [example(id=2**24 + 1, xs=[2.0**24, 0.0])])
    assert len(Dataset(path, where="len(list_filter(xs, lambda item: item = id)) > 0")) == 0


def test_where_text_and_binary_are_compared_by_bytes(tmp_path):
    pairs = [("\\x41", b"\\x41"), ("\\x41", b"A"), ("é", "é".encode()), ("a", b"\xff")]
    records = [example(id=index, text=text, data=data) for index, (text, data) in enumerate(pairs)]
    assert [row["id"] for row in Dataset(write(tmp_path / "in", records), where="text = data")] == [0, 2]
