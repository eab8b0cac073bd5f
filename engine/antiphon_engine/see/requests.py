"""Has the chat model read what a user asks of a watch or of a video, into plain data."""

import re
from collections.abc import Sequence

from antiphon_engine.interfaces import LanguageModel
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.see.few_shot import FewShot
from antiphon_engine.see.topic import Topic, TopicClassifier
from antiphon_protocol import limits, link

REQUESTS = FewShot(
    "A security camera checks each picture with short yes-or-no questions. For each request, write "
    "the question about what can be seen in one picture, and the answer that raises the alert: yes "
    "for a thing that comes or starts, and no for one that goes or stops.",
    " ->",
    {
        "Tell me when the cat comes back": "Is there a cat? yes",
        "let me know once my van has gone": "Is there a van? no",
        "Is anyone at the gate?": "Is there a person at the gate? yes",
        "What colour is the car?": "(talk)",
        "watch for foxes or badgers": "Is there a fox? yes or Is there a badger? yes",
        "Describe what happens": "(any change)",
        "If the window stays open for two minutes, shout": "Is the window open? yes for 2 minutes",
        "grandma leaves": "Is there a person? no",
        "Tell me when the phone rings": "(not visible)",
        "I'm expecting a parcel, ping me when it turns up": "Is there a parcel? yes",
        "Okay, stop watching": "(stop)",
        "the oven is on and nobody's in the kitchen": "Is the oven on? yes and Is there a person? no",
        "Did anyone come by earlier?": "(past)",
        "red truck": "Is there a red truck? yes",
        "Forget the fox, tell me if it snows instead": "Is it snowing? yes (instead)",
        "warn me if someone takes my laptop": "Is there a laptop? no",
        "Can you tell me when the bank opens?": "(talk)",
        "Avísame si entra un caballo": "Is there a horse? yes",
        "alert me when the desk has been empty for 30 seconds": "Is there a person? no for 30 seconds",
        "asdf the the": "(unclear)",
        "Say when somebody is wearing a helmet": "Is a person wearing a helmet? yes",
        "Let me know if it smells of gas": "(not visible)",
        "Don't alert me about the cat any more": "(stop)",
        "Keep an eye on the garden and tell me if anything changes": "(any change)",
        "Give me a nudge when you see a boat": "Is there a boat? yes",
    },
)
_QUESTION = r'((?:Is|Are|Does|Do|Has|Have) [^?"\n]{2,100})\? (yes|no)'
_LASTING = r" for ([0-9]{1,4}) (second|minute|hour)s?"
_SECONDS = {"second": 1, "minute": 60, "hour": 3_600}
_OTHERS: dict[str, link.Intent] = {
    "(any change)": "watch",
    "(stop)": "stop",
    "(past)": "past",
    "(talk)": "talk",
    "(not visible)": "unseen",
    "(unclear)": "unclear",
}
_FORM = (
    rf"{_QUESTION}(?:(?: or {_QUESTION}){{1,5}}|(?: and {_QUESTION}){{1,3}})?(?:{_LASTING})?"
    rf"(?: \(instead\))?|\((?:{'|'.join(each[1:-1] for each in _OTHERS)})\)"
)

_WORK: dict[str, link.DelegatedWork | None] = {
    "a quick answer": None,
    "an expert": "chat",
    "painting": "image",
    "restyling": "edit",
}
_TASKS = FewShot(
    "Does each remark need a quick answer, an expert's reasoning, painting a new picture, or "
    "restyling the camera's picture?",
    " needs",
    {
        "What is on the table?": "a quick answer",
        "Why does bread rise?": "an expert",
        "Draw me a lighthouse.": "painting",
        "Thanks!": "a quick answer",
        "Make this a cartoon.": "restyling",
        "Solve the equation on the board.": "an expert",
        "Who is in that picture?": "a quick answer",
        "Generate an image of a fox.": "painting",
        "Explain how this engine works.": "an expert",
        "Turn what you see into a watercolour.": "restyling",
    },
)
_ALL = "everything"
_STEERS = FewShot(
    "A painter paints whatever is called out. Is each remark a subject to paint, or only chat?",
    " is",
    {
        "a yellow kite": "a subject",
        "Thank you!": "chat",
        "Now make it snow.": "a subject",
        "Can you really draw?": "chat",
        "That looks lovely.": "chat",
        "Two horses on a beach.": "a subject",
        "Hello there.": "chat",
        "Could you add a moon?": "a subject",
        "Okay, great.": "chat",
        "green": "a subject",
    },
)


async def interpret(
    asked: link.Interpret, model: LanguageModel, topics: TopicClassifier, control: JobControl
) -> link.Interpreted:
    read = link.Interpreted(asked.session, asked.job, "talk")
    words, is_turn = asked.text[-limits.REQUEST_CHARS :], asked.kind == "turn"
    if asked.kind == "steer":
        kind, _ = await _STEERS.choose(model.open(), words, ["a subject", "chat"], control)
        read.intent = "talk" if kind == "chat" else "steer"
        return read
    # A turn changes a watch only if two readings agree, and the quick one comes first.
    topic = await topics.topic(words, control) if is_turn else None
    if topic is Topic.VIDEO:
        read.intent = "past"
    elif topic is Topic.ALERT or asked.kind == "query":
        line, _ = await REQUESTS.finish(model.open(), words, _FORM, control)
        read.intent, read.rule = _parsed(line)
        if is_turn and (read.intent == "stop" or line.endswith("(instead)")):
            read.ends = await _ended(words, asked.standing, model, control)
    if read.intent == "talk" and asked.may_delegate:
        work, _ = await _TASKS.choose(model.open(), words, _WORK, control)
        read.work = _WORK.get(work or "")
    return read


def _parsed(line: str) -> tuple[link.Intent, link.Rule]:
    if not (found := dict(re.findall(_QUESTION, line))):
        return _OTHERS.get(line, "unclear"), link.Rule()
    # Without its last words, a small vision model answers from what is likely in general.
    questions = (link.Question(f"{text} in this image?", found[text] == "no") for text in found)
    lasting = re.search(_LASTING, line.rpartition("?")[2])
    seconds = int(lasting[1]) * _SECONDS[lasting[2]] if lasting else 0
    return "watch", link.Rule(tuple(questions), bool(re.search(r"\? \w+ and ", line)), seconds)


async def _ended(
    words: str, standing: Sequence[str], model: LanguageModel, control: JobControl
) -> list[str]:
    """Return the standing requests that the words take back."""
    if len(standing) < 2:
        return list(standing)
    numbered = {f"number {at}": each for at, each in enumerate(standing, start=1)}
    listed = "".join(f"\n{name}: {text}" for name, text in numbered.items())
    examples = {"Stop watching.": _ALL, f"Never mind this one: {standing[-1]}": [*numbered][-1]}
    which = FewShot(f"Which of these alerts does each remark cancel?{listed}", " cancels", examples)
    name, _ = await which.choose(model.open(), words, [_ALL, *numbered], control)
    return [numbered[name]] if name in numbered else list(standing)
