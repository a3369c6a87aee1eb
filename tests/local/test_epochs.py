"""numpy_batches: every record once, in an order that a seed decides, and ranks that keep step."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import example, write
from tfr_beam import DataError, Dataset, UsageError, write_examples
from tfr_beam.local import workers


def numbers_in(folder, sizes, compression):
    ends = np.cumsum(sizes).tolist()
    paths = [
        write(
            folder / f"{n}",
            [example(id=i, xs=[i] * (1 + i % 5)) for i in range(end - size, end)],
            compression,
        )
        for n, (size, end) in enumerate(zip(sizes, ends, strict=True))
    ]
    return Dataset(paths)


def ids(batches):
    found = []
    for batch in batches:
        assert batch["xs"][0].tolist() == np.repeat(batch["id"], 1 + batch["id"] % 5).tolist()
        found.append(batch["id"].tolist())
    return found


@settings(max_examples=120)
@given(
    st.lists(st.integers(0, 200), min_size=1, max_size=5).filter(lambda sizes: sum(sizes) > 5),
    st.sampled_from(["", "GZIP"]),
    st.booleans(),
    st.integers(1, 7),
    st.integers(1, 40),
)
def test_ranks_share_the_records(tmp_path, small_tasks, sizes, compression, shuffle, ranks, batch_size):
    data, count = numbers_in(tmp_path, sizes, compression), sum(sizes)

    def by_rank(**options):
        options |= {"shuffle": True, "seed": 3} if shuffle else {}
        return [ids(data.numpy_batches(batch_size, shard=(rank, ranks), **options)) for rank in range(ranks)]

    batches = by_rank(uneven=True)
    shares = [[i for batch in its for i in batch] for its in batches]
    together = [i for share in shares for i in share]
    assert (sorted(together) if shuffle else together) == list(range(count))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    assert all(len(batch) == batch_size for its in batches for batch in its[:-1])
    if len(set(map(len, batches))) == 1:
        assert by_rank() == batches
    else:
        for rank in range(ranks):
            with pytest.raises(UsageError, match="`drop_remainder=True`"):
                data.numpy_batches(batch_size, shard=(rank, ranks))
    dropped = np.array(by_rank(drop_remainder=True))
    assert dropped.size == len(np.unique(dropped)) == count // ranks // batch_size * batch_size * ranks


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_seed_decides_the_order_on_any_machine(tmp_path, small_tasks, monkeypatch, compression):
    data = numbers_in(tmp_path, [500] * 6, compression)
    first, *others = (ids(data.numpy_batches(100, shuffle=True, seed=seed)) for seed in (1, 2, None, None))
    assert len({str(order) for order in (first, *others)}) == 4
    for cores in (1, 5):
        monkeypatch.setattr(workers, "core_count", lambda cores=cores: cores)
        assert (
            ids(Dataset(data.files, features=["id", "xs"]).numpy_batches(100, shuffle=True, seed=1)) == first
        )
    files_in_a_batch = [len({i // 500 for i in batch}) for batch in first]
    assert np.mean(files_in_a_batch) > (3 if compression else 5.9)
    assert np.mean(np.diff(np.ravel(first)) == 1) < 0.02


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"shard": (2, 2)},
        {"shard": (-1, 2)},
        {"shard": 1},
        {"seed": 1},
        {"shuffle": True, "seed": -1},
        {"shuffle": True, "shard": (0, 2)},
    ],
    ids=str,
)
def test_wrong_arguments_are_refused_at_the_call(tmp_path, options):
    with pytest.raises(UsageError):
        numbers_in(tmp_path, [4], "").numpy_batches(**{"batch_size": 2, **options})


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_the_remainder_that_is_dropped_changes_with_the_seed(tmp_path, compression):
    data, seen = numbers_in(tmp_path, [200], compression), set()
    for seed, rank in np.ndindex(12, 2):
        seen.update(
            *ids(data.numpy_batches(40, shuffle=True, seed=seed, shard=(rank, 2), drop_remainder=True))
        )
    assert len(seen) == 200


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("stated", [8, 12])
def test_a_manifest_with_a_wrong_count_is_an_error(tmp_path, suffix, stated):
    write_examples([{"id": 1}] * 10, tmp_path, file_name_suffix=suffix, manifest=True)
    manifest = tmp_path / "_part.manifest.json"
    manifest.write_text(manifest.read_text().replace('"records": 10', f'"records": {stated}'))
    with pytest.raises(DataError, match=f"it has 10 records, but its manifest says {stated}"):
        list(Dataset(tmp_path).numpy_batches(2, shard=(1, 2)))
