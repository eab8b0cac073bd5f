"""Turns a good message into one that is a little wrong, or very."""

import copy
import json

ODD = [
    *(None, True, False, 0, -1, 1, 2, 0.5, -0.0, 1e-320, 1e308, 2**31, 2**63, 2**64, 10**30),
    *("", " ", "\0", "\n", "é😀\u202e", "\ud800", "AA", "AAAA", "x" * 600, "%s{0}", "inf", "auto"),
    *("data:", "data:image/png;base64,", "<|im_end|>", "</response>", "none", "root", "9" * 5_000),
    *([], [[]], [None], [""], [{}], {}, {"type": None}, {"type": []}, {"": {}}, float("nan")),
]


def places(value):
    """Every container and key within a value."""
    keys = value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0)
    for key in keys:
        yield value, key
        yield from places(value[key])


class Mutator:
    def __init__(self, rng, examples):
        self._rng = rng
        self._fields = [(key, holder[key]) for holder, key in places(examples)]

    def message(self, example, share=0.7):
        rng, root = self._rng, [copy.deepcopy(example)]
        while rng.random() < share and root:
            self._change(*rng.choice(list(places(root))))
            share /= 2
        data = json.dumps(root[0] if root else {}).encode()
        return self.garbled(data) if rng.random() < 0.05 else data

    def garbled(self, data):
        at = self._rng.randrange(len(data) + 1)
        filling = self._rng.choice([b"", b'"', b"{", b"[" * 2_000, b"\\", self._rng.randbytes(2)])
        return data[:at] + filling + data[at + self._rng.choice([0, 1, 4, len(data)]) :]

    def _change(self, holder, key):
        rng = self._rng
        name, borrowed = copy.deepcopy(rng.choice(self._fields))
        odd = copy.deepcopy(rng.choice(ODD))
        match rng.randrange(6):
            case 0:
                del holder[key]
            case 1:
                holder[key] = borrowed
            case 2 if isinstance(holder, dict):
                holder[str(name)] = rng.choice([borrowed, odd])
            case 2:
                holder.append(copy.deepcopy(holder[key]))
            case _:
                holder[key] = odd
