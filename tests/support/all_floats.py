"""`make check-floats`: compare our text for every finite float32 with orjson's."""

import sys

import numpy as np
import orjson
import pyarrow as pa

from tfr_beam.formats.json.rows import JsonFormat

STEP = 1 << 16


def differences(bits, form=None):
    floats = bits[bits >> 23 & 0xFF != 0xFF].view(np.float32)
    batch = pa.record_batch({"x": pa.ListArray.from_arrays([0, len(floats)], floats)})
    [line] = (form or JsonFormat()).chunks(batch)
    ours, theirs = line.data.tobytes()[:-1], orjson.dumps({"x": floats}, option=orjson.OPT_SERIALIZE_NUMPY)
    pairs = [] if ours == theirs else zip(ours.split(b","), theirs.split(b","), strict=True)
    return [pair for pair in pairs if pair[0] != pair[1]]


if __name__ == "__main__":
    form = JsonFormat()
    for start in range(0, 1 << 32, STEP):
        if found := differences(np.arange(start, start + STEP, dtype=np.uint32), form):
            sys.exit(f"ours and orjson's differ: {found[:5]}")
    print("every finite float32 is written as orjson writes it")
