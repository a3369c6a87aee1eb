"""Generating Examples in every encoding that protobuf accepts."""

import struct

INTS = (0, 1, -1, 127, 128, 2**14, 2**35, 2**53 + 1, 2**56 - 1, 2**56, 2**63 - 1, -(2**63))
TEXTS = ("", "a", 'q"\\\n\x00\x1f', "é日本😀", "sixteen letters!", "long " * 40)
ALWAYS = "always"
# Each name keeps one kind, so that one schema fits all the records.
NAMES = {
    "": 3,
    "a": 1,
    "ab": 1,
    ALWAYS: 3,
    "f": 2,
    "i": 3,
    "é": 1,
    "sixteen_letters_": 2,
    "sixteen_letters_+": 3,
    "n" * 140: 1,
    "n" * 139 + "m": 2,
}


def varint(number, padding=0):
    number &= 2**64 - 1
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    groups += [0] * min(padding, 10 - len(groups))
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def field(number, content, padding=0):
    return varint(number << 3 | 2) + varint(len(content), padding) + content


# The ways in which a legal encoding can differ from the one that protobuf writes.
ODDITIES = (
    "padded length of a value",
    "padded length of a message",
    "padded integer",
    "spare bits in an integer",
    "padded tag",
    "unpacked list",
    "several packed runs",
    "kind given twice",
    "name given twice",
    "default left out",
    "value before name",
    "part given twice",
    "feature lists first",
    "unknown field",
)
# The kernels read these themselves. Protobuf rewrites a record that has any other.
READ_BY_KERNELS = ODDITIES[:4]


class Generator:
    """Each choice takes one of `oddities` with probability `oddness`.

    One oddity can hide another, because a record that protobuf rewrites loses them all. `counts` gives
    some names a number of values that they nearly always have.
    """

    def __init__(self, rng, oddness, oddities=ODDITIES, counts=None):
        self.rng, self.oddness, self.counts = rng, oddness, counts or {}
        self.oddities = oddities if oddness else ()

    def odd(self, oddity):
        assert oddity in ODDITIES
        return oddity in self.oddities and self.rng.random() < self.oddness

    def field(self, number, content, oddity="padded length of a message"):
        padding = self.rng.randint(1, 3) if self.odd(oddity) else 0
        return varint(number << 3 | 2, int(self.odd("padded tag"))) + varint(len(content), padding) + content

    def unknown(self):
        choices = [b"\x78\x05", field(9, b"zz"), b"\x4d1234", b"\x51" + bytes(8)]
        return self.rng.choice(choices) if self.odd("unknown field") else b""

    def value(self, kind):
        rng = self.rng
        if kind == 1:
            return rng.choice(TEXTS).encode() if rng.random() < 0.8 else rng.randbytes(rng.randrange(40))
        if kind == 2:
            return (
                rng.randbytes(4)
                if rng.random() < 0.5
                else struct.pack("<f", rng.choice([0.0, -0.0, 1.5, 1e20]))
            )
        number = rng.choice(INTS) if rng.random() < 0.5 else rng.getrandbits(rng.randrange(1, 64))
        if self.odd("spare bits in an integer"):  # Only the lowest bit of a tenth byte counts.
            whole = varint(number, 10)
            return whole[:9] + bytes([whole[9] | rng.randrange(1, 64) << 1])
        return varint(number, rng.randint(1, 9) if self.odd("padded integer") else 0)

    def values(self, kind, count=None):
        if count is None or self.rng.random() < 0.02:
            count = self.rng.choice([0, 1, 1, 1, 2, 3, 70])
        values = [self.value(kind) for _ in range(count)]
        if kind == 1:
            return b"".join(self.field(1, value, "padded length of a value") for value in values)
        if self.odd("unpacked list"):
            return b"".join((b"\x0d" if kind == 2 else b"\x08") + value for value in values)
        runs = [values[:1], values[1:]] if self.odd("several packed runs") else [values] if values else []
        return b"".join(self.field(1, b"".join(run), "padded length of a value") for run in runs)

    def feature(self, name):
        if self.rng.random() < 0.1:
            return b""
        earlier = self.rng.randint(1, 3)  # The last kind wins, and lists of one kind merge.
        first = self.field(earlier, self.values(earlier)) if self.odd("kind given twice") else b""
        values = self.values(NAMES[name], self.counts.get(name))
        return first + self.field(NAMES[name], values + self.unknown()) + self.unknown()

    def map(self, in_lists):
        names = self.rng.sample(sorted(NAMES.keys() - {ALWAYS}), self.rng.randrange(7))
        entries = []
        for name in names + (names[:1] if self.odd("name given twice") else []):
            steps = (self.field(1, self.feature(name)) for _ in range(self.rng.randrange(4)))
            parts = [
                self.field(1, name.encode()),
                self.field(2, b"".join(steps) if in_lists else self.feature(name)),
            ]
            parts = [part for part in parts if len(part) > 2 or not self.odd("default left out")]
            entries.append(self.field(1, b"".join(parts[::-1] if self.odd("value before name") else parts)))
        if "unknown field" in self.oddities and not in_lists:
            # With unknown fields and no value at all, it would be taken for another kind of message.
            entries.append(field(1, field(1, ALWAYS.encode()) + field(2, field(3, b""))))
        return b"".join(entries) + self.unknown()

    def record(self, sequences):
        parts = [self.field(1, self.map(False)), *([self.field(2, self.map(True))] if sequences else [])]
        parts += [self.field(1, self.map(False))] if self.odd("part given twice") else []
        return b"".join(parts[::-1] if self.odd("feature lists first") else parts) + self.unknown()
