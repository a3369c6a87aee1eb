"""What a Dataset gives, in each of its forms, as plain rows. It follows the docs, and not our code."""

from itertools import pairwise

import numpy as np


def plain(value):
    """A dict from `data[i]`, with lists for its arrays."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def unbatched(value):
    """The items of a dict from `numpy_batches`, or of one of its columns."""
    if isinstance(value, dict):
        return [
            dict(zip(value, row, strict=True)) for row in zip(*map(unbatched, value.values()), strict=True)
        ]
    if isinstance(value, tuple):
        items = unbatched(value[0])
        assert value[1].dtype == np.int64 and value[1][0] == 0 and value[1][-1] == len(items)
        return [items[start:end] for start, end in pairwise(value[1])]
    assert value.flags.writeable
    masks = np.ma.getmaskarray(value).reshape(len(value), -1 if value.size else 0)
    assert (masks == masks[:, :1]).all()
    return [
        None if mask.any() else item for item, mask in zip(np.ma.getdata(value).tolist(), masks, strict=True)
    ]


def without_empty_lists(value):
    """`numpy_batches` gives an absent list as an empty one, so they are compared as the same."""
    if isinstance(value, dict):
        items = {name: without_empty_lists(item) for name, item in value.items()}
        return {name: item for name, item in items.items() if item is not None}
    if isinstance(value, list | tuple):
        return [without_empty_lists(item) for item in value] or None
    return value
