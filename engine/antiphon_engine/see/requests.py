"""Has the chat model read what a user asks of a watch or of a video, into plain data."""

import re
from collections.abc import Sequence

from antiphon_engine.interfaces import LanguageModel, Models
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.see.few_shot import FewShot
from antiphon_engine.see.topic import Topic, TopicClassifier
from antiphon_protocol import limits, link

_THING, _UNSEEN = "something to look for", "a sound or a smell"
_INTENTS: dict[str, link.Intent] = {
    _THING: "watch",
    "any change at all": "watch",
    "no more alerts": "stop",
    "what happened before": "past",
    "information": "talk",
    _UNSEEN: "unseen",
    "gibberish": "unclear",
}
KINDS = FewShot(
    "People send these messages to a camera that raises alerts. What is each message about?",
    " is about",
    {
        "Tell me when the cat comes back": _THING,
        "What colour is the car?": "information",
        "Is anyone at the gate?": _THING,
        "Describe what happens": "any change at all",
        "Alert me when you hear the phone ring": _UNSEEN,
        "red truck": _THING,
        "Okay, stop watching": "no more alerts",
        "Has the post come yet?": _THING,
        "Was anyone here earlier?": "what happened before",
        "say if my bike isn't there any more": _THING,
        "Could you tell me when a taxi stops outside?": _THING,
        "What breed is this?": "information",
        "Are there sheep in the field?": _THING,
        "the baby wakes": _THING,
        "asdf the the": "gibberish",
        "ping me when the pot boils over": _THING,
        "Keep an eye on the garden and tell me if anything changes": "any change at all",
        "Let me know if it smells of gas": _UNSEEN,
        "do you see any ducks": _THING,
        "Don't alert me about the cat any more": "no more alerts",
        "Which bird is that?": "information",
        "Forget the fox, I don't want to miss the deer": _THING,
        "Tell me if anyone walks past.": _THING,
        "Let me know when the radio goes quiet": _UNSEEN,
        "steam or sparks, tell me at once": _THING,
        "Say if the porch lantern is glowing": _THING,
        "I'd like, um, a bleep for any noisy lorries": _THING,
        "say when the siren sounds": _UNSEEN,
        "Warn me if the hedge is burning": _THING,
        "Give me a running commentary": "any change at all",
    },
)
RULES = FewShot(
    "A camera checks each still picture with short yes-or-no questions. For each request, say "
    "whether it waits for something to be present or to be gone, and write the question that finds "
    "that thing, in the state or place that is asked for. A picture shows no movement, and not "
    "who someone is.",
    " ->",
    {
        "Tell me when the cat comes back": "present: Is there a cat? Done",
        "let me know when my van has gone": "gone: Is there a van? Done",
        "Is anyone at the gate?": "present: Is there a person at the gate? Done",
        "watch for foxes or deer": "present: Is there a fox? or present: Is there a deer? Done",
        "If the window is open two minutes, shout": "present: Is the window open? for 2 minutes",
        "grandma walks off": "gone: Is there a person? Done",
        "I'm expecting a parcel, ping me when it turns up": "present: Is there a parcel? Done",
        "oven on, nobody home": "present: Is the oven on? and gone: Is there a person? Done",
        "Forget the fox, tell me if it snows instead": "present: Is it snowing? instead",
        "I left my laptop here, warn me if it's taken": "gone: Is there a laptop? Done",
        "Avísame si entra un caballo": "present: Is there a horse? Done",
        "say if I'm away for half a minute": "gone: Is there a person? for 30 seconds",
        "The shop is shut, so shout if anybody is inside": "present: Is there a person? Done",
        "Say when somebody is wearing a helmet": "present: Is a person wearing a helmet? Done",
        "tell me if the swan isn't there any more": "gone: Is there a swan? Done",
        "Warn me if children start playing in the yard": "present: Are there children? Done",
        "Let me know when the duck swims away": "gone: Is there a duck? Done",
        "Call me if the dog gets on the bed": "present: Is there a dog on the bed? Done",
        "Ring me whenever we have a customer": "present: Is there a person? Done",
        "it's the train pulling out that I care about": "gone: Is there a train? Done",
        "Whether a tram or a taxi pulls in, tell me": (
            "present: Is there a tram? or present: Is there a taxi? Done"
        ),
        "Look at that fence. If a goat jumps up there, yell": "present: Is there a goat? Done",
        "I'll be upstairs, so call if someone steps inside": "present: Is there a person? Done",
        "pigeon in shot, beep": "present: Is there a pigeon? Done",
        "Mind my lunch and report any gull that goes for it": "present: Is there a gull? Done",
        "Sound the alarm for a cow on the track": "present: Is there a cow on the track? Done",
        "I want to use the gym, so say once it's vacant": "gone: Is there a person? Done",
        "Tell me if someone puts up a ladder": "present: Is there a ladder? Done",
        "The crane blocks my view, so say when it's clear": "gone: Is there a crane? Done",
        "The hens aren't allowed here, so say if one gets in": "present: Is there a hen? Done",
        "The pony must stay here, so say if it strays from view": "gone: Is there a pony? Done",
        "Somebody is bringing a cake, ping me once it's here": "present: Is there a cake? Done",
        "Tell me once someone is seated on the bench": (
            "present: Is there a person on the bench? Done"
        ),
        "Would you say if there's a dirty plate?": "present: Is there a dirty plate? Done",
        "Alert me if a tap is running": "present: Is the tap running? Done",
        "tell me if there is a cracked tile": "present: Is there a cracked tile? Done",
        "Say if the heater is switched on": "present: Is the heater on? Done",
        "Give me a nudge if a boat shows up": "present: Is there a boat? Done",
    },
)
_QUESTION = r'(present|gone): ((?:Is|Are|Does|Do|Has|Have) [^?"\n]{2,100})\?'
_LASTING = r"for ([0-9]{1,4}) (second|minute|hour)s?"
# With no word to end on, a model tends to add a question that nobody asked for.
_RULE = (
    rf"{_QUESTION}(?:(?: or {_QUESTION}){{1,5}}|(?: and {_QUESTION}){{1,3}})?"
    rf" (?:{_LASTING}|instead|Done)"
)
# Words that come as a request are most likely one, so any other reading must be this sure.
_SURE, _SURELY_UNSEEN = 0.7, 0.5
# A tiny model takes these for things to look for, though no yes or no can answer them.
_OPEN_QUESTION = re.compile(r"\s*(what|which|whose|who|where|why|how)\b[^.?]*\?\s*", re.IGNORECASE)
_SECONDS = {"second": 1, "minute": 60, "hour": 3_600}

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
_ALL, _NONE, _SURELY_NONE = "everything", "a different alert", 0.6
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
    asked: link.Interpret, models: Models, topics: TopicClassifier, control: JobControl
) -> link.Interpreted:
    model, read = models.language, link.Interpreted(asked.session, asked.job, "talk")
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
        kind, chance = await KINDS.choose(model.open(), words, _INTENTS, control)
        read.intent, line = _INTENTS.get(kind or "", "unclear"), ""
        is_sure = chance >= (_SURELY_UNSEEN if read.intent == "unseen" else _SURE)
        if models.is_tiny and _OPEN_QUESTION.fullmatch(words):
            read.intent = "past" if read.intent == "past" and is_sure else "talk"
        elif kind == _THING or not is_sure:
            line, _ = await RULES.finish(model.open(), words, _RULE, control)
            read.intent, read.rule = "watch" if line else "unclear", _parsed(line)
        if is_turn and line.endswith(" instead") and len(asked.standing) == 1:
            read.ends = list(asked.standing)
        elif is_turn and (read.intent == "stop" or line.endswith(" instead")):
            read.ends = await _ended(words, asked.standing, model, control)
    if read.intent == "talk" and asked.may_delegate:
        work, chance = await _TASKS.choose(model.open(), words, _WORK, control)
        # A model that doubts it can answer leaves that to the stronger one.
        read.work = _WORK.get(work or "") or ("chat" if work and chance < _SURE else None)
    return read


def _parsed(line: str) -> link.Rule:
    found = {text: state == "gone" for state, text in re.findall(_QUESTION, line)}
    # Without its last words, a small vision model answers from what is likely in general.
    questions = tuple(link.Question(f"{text} in this image?", found[text]) for text in found)
    lasting = re.search(_LASTING, line.rpartition("?")[2])
    seconds = int(lasting[1]) * _SECONDS[lasting[2]] if lasting else 0
    return link.Rule(questions, "? and " in line, seconds)


async def _ended(
    words: str, standing: Sequence[str], model: LanguageModel, control: JobControl
) -> list[str]:
    """Return the standing requests that the words take back."""
    if not standing:
        return []
    numbered = {f"number {at}": each for at, each in enumerate(standing, start=1)}
    listed = "".join(f"\n{name}: {text}" for name, text in numbered.items())
    examples = {
        "Stop watching.": _ALL,
        f"Never mind this one: {standing[-1]}": [*numbered][-1],
        "Stop looking out for unicorns.": _NONE,
        "That will do, thanks.": _ALL,
    }
    which = FewShot(f"Which of these alerts does each remark cancel?{listed}", " cancels", examples)
    name, chance = await which.choose(model.open(), words, [_ALL, _NONE, *numbered], control)
    if name == _NONE and chance >= _SURELY_NONE:
        return []
    return [numbered[name]] if name in numbered else list(standing)
