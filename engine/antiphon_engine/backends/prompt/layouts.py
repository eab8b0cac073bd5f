"""Ways to rearrange a context for a chat template that would refuse it, or leave part of it out.

Each keeps the messages in order, so a context that grows still begins with the same prompt.
"""

import itertools
from collections.abc import Iterator, Sequence

from antiphon_engine.interfaces import Picture, PromptMessage
from antiphon_protocol.link import ToolUse

_SYSTEM_LABEL = "System message:"


def layouts(messages: Sequence[PromptMessage]) -> Iterator[list[PromptMessage]]:
    """The context as it is, and then each different rearrangement, the slightest first."""
    tried: list[list[PromptMessage]] = []
    for layout in _rearranged(messages):
        if layout not in tried:
            tried.append(layout)
            yield layout


def _rearranged(messages: Sequence[PromptMessage]) -> Iterator[list[PromptMessage]]:
    system, rest = split_instructions(messages)
    # Templates show no picture in a system message.
    if not any(each.role == "system" and _has_picture(each) for each in messages):
        yield list(messages)
    # Calls stay in the model's own syntax if they can, since it copies what it sees.
    for arrange in (list, _calls_apart):
        yield arrange([*system, *rest])
        yield arrange([*system, *_strict_turns(rest)])
        yield arrange(_strict_turns([*system, *rest]))
    for turns in (calls_as_text(rest), transcript(rest)):
        yield [*system, *_strict_turns(turns)]
        yield _strict_turns([*system, *turns])


def split_instructions(
    messages: Sequence[PromptMessage],
) -> tuple[list[PromptMessage], list[PromptMessage]]:
    """The opening system message, if any; and the rest, in which later ones are the user's."""
    opens = messages[0].role == "system" and not _has_picture(messages[0])
    rest = [
        PromptMessage("user", [_SYSTEM_LABEL, *each.parts]) if each.role == "system" else each
        for each in messages[opens:]
    ]
    return list(messages[:opens]), rest


def two_sided(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Joined so that the assistant's turns alternate with the user's, which take all the rest."""
    return [
        PromptMessage(
            "assistant" if theirs else "user", [part for each in run for part in each.parts]
        )
        for theirs, run in itertools.groupby(messages, lambda each: each.role == "assistant")
    ]


def calls_as_text(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Each call, with its output, becomes a line of the user's."""
    return [
        PromptMessage("user", list(map(_in_words, uses)))
        if (uses := [part for part in each.parts if isinstance(part, ToolUse)])
        else each
        for each in _calls_apart(messages)
    ]


def transcript(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """The turns as one message of the user's, each under its speaker's name."""
    named = ([f"{each.role.capitalize()}:", *each.parts] for each in calls_as_text(messages))
    return [PromptMessage("user", list(itertools.chain.from_iterable(named)))]


def _strict_turns(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    if not messages or messages[0].role == "assistant":
        messages = [PromptMessage("user", [""]), *messages]
    turns = two_sided(messages)
    # A call and its output do not count as the assistant's turn.
    for at, turn in enumerate(turns[:-1]):
        if turn.parts and isinstance(turn.parts[-1], ToolUse):
            turns[at] = PromptMessage(turn.role, [*turn.parts, ""])
    return turns


def _calls_apart(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Some templates show either a message's calls or its words."""
    apart = []
    for message in messages:
        runs = itertools.groupby(message.parts, lambda part: isinstance(part, ToolUse))
        apart += [PromptMessage(message.role, list(run)) for _, run in runs] or [message]
    return apart


def _in_words(use: ToolUse) -> str:
    outcome = "is still running." if use.output is None else f"gave: {use.output}"
    return f"Your call of {use.name} with {use.arguments} {outcome}"


def _has_picture(message: PromptMessage) -> bool:
    return any(isinstance(part, Picture) for part in message.parts)
