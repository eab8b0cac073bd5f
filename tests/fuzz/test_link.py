"""The link's frames: whatever is sent comes back the same, and damage is only a `DecodeError`."""

import random

import msgspec
import pytest
from msgspec import inspect

from antiphon_protocol import link, wire
from tests.fuzz.mutation import Mutator

SIDES = [(link.Command, wire.unpack_commands), (link.Report, wire.unpack_reports)]


def made_up(kind, rng):
    def some(*kinds):
        return [[made_up(each, rng) for each in kinds] for _ in range(rng.randrange(3))]

    match kind:
        case inspect.Metadata():
            return made_up(kind.type, rng)
        case inspect.UnionType():
            return made_up(rng.choice(kind.types), rng)
        case inspect.StructType():
            chosen = (f for f in kind.fields if f.required or rng.random() < 0.5)
            return kind.cls(**{each.name: made_up(each.type, rng) for each in chosen})
        case inspect.ListType() | inspect.VarTupleType():
            values = [made_up(kind.item_type, rng) for _ in range(kind.min_length or 0)]
            values += [each for (each,) in some(kind.item_type)]
            return values if isinstance(kind, inspect.ListType) else tuple(values)
        case inspect.TupleType():
            return tuple(made_up(each, rng) for each in kind.item_types)
        case inspect.DictType():
            return dict(some(kind.key_type, kind.value_type))
        case inspect.LiteralType():
            return rng.choice(kind.values)
        case inspect.EnumType():
            return rng.choice(list(kind.cls))
        case inspect.IntType():
            return rng.randint(kind.ge or 0, kind.le or 2**40)
        case inspect.FloatType():
            return rng.uniform(kind.ge or 0, kind.le or 1e9)
        case inspect.StrType():
            return "auto" if kind.pattern else rng.choice(["", "a", "é\0😀"])
        case inspect.BytesType():
            return rng.randbytes(rng.randrange(9))
        case inspect.BoolType():
            return rng.random() < 0.5
    return None


def messages(union, rng, count):
    kind, made = inspect.type_info(union), []
    while len(made) < count:
        try:
            made.append(made_up(kind, rng))
        except ValueError:  # fields that do not go together, such as G.711 at another rate
            continue
    return made


@pytest.mark.parametrize(("union", "unpack"), SIDES)
def test_messages_arrive_whole_and_in_order_however_they_are_batched(union, unpack):
    rng, frames, due = random.Random(0), [], []
    sent, batcher = messages(union, rng, 2_000), wire.Batcher(frames.append, due.append)
    for message in sent:
        if isinstance(message, link.WithMedia) and rng.random() < 0.2:
            message.data = bytes(400_000)
        batcher.add(message)
        while due and rng.random() < 0.02:
            due.pop()()
    for flush in due:
        flush()
    assert [message for frame in frames for message in unpack(frame)] == sent
    assert len({type(message) for message in sent}) == len(inspect.type_info(union).types)


@pytest.mark.parametrize(("union", "unpack"), SIDES)
def test_a_damaged_frame_raises_only_what_its_readers_catch(union, unpack):
    rng, refused = random.Random(1), 0
    for message in messages(union, rng, 3_000):
        try:
            unpack(Mutator(rng, []).garbled(wire.pack([message])))
        except msgspec.DecodeError:
            refused += 1
    assert refused > 1_000
