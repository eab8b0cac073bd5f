"""No word leaves a context unread."""

import random
import re
import sys

import msgspec
import pytest

from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode
from tests.support.scripted import INFO, Script


def words(first, count):
    return " ".join(f"w{number:05}" for number in range(first, first + count))


def found(text):
    return set(re.findall(r"w\d{5}", str(text)))


class Modelled(Script):
    """Its engine counts tokens, refuses a prompt past its window, and notes what it has read."""

    def __init__(self, window=2_000, token_chars=4, tells_window=True, **patch):
        told = window if tells_window else None
        info = msgspec.structs.replace(INFO, history_tokens=window * 3 // 4, window=told)
        self.info, self.window, self.token_chars = info, window, token_chars
        self.served, self.summarised, self.summaries, self.prompt = 0, set(), 0, None
        self.summary = lambda: ("done", f"Note {self.summaries}.")
        super().__init__(info=info, output_modalities=["text"], **patch)

    def step(self):
        command = self.commands[self.served]
        self.served += 1
        if isinstance(command, link.Prefill):
            self.engine(link.Ended, command.job, "done")
        elif isinstance(command, link.Generate):
            self._generate(command)

    def work(self, until=lambda: False):
        while self.served < len(self.commands) and not until():
            self.step()

    def _generate(self, command):
        parts = [part for message in command.request.context for part in message.parts]
        parts += command.request.toolbox.tools if command.request.toolbox else ()
        tokens = sum(5 + len(str(part)) // self.token_chars for part in parts)
        if tokens >= self.window:
            code = ErrorCode.CONTEXT_TOO_LONG
            self.engine(link.Ended, command.job, "failed", code=code, message="Too long.")
            return
        outcome, text = "done", "Yes."
        if command.due_ms is None:
            self.summaries += 1
            outcome, text = self.summary()
            self.summarised |= found(parts) if outcome == "done" and text else set()
        else:
            self.prompt = command.request.context
        self.engine(link.Prompted, command.job, tokens, 0, 0, 0)
        self.engine(link.Words, command.job, text, 1)
        self.engine(link.Ended, command.job, outcome, 1)

    def respond(self, *, then_idles=True, **response):
        self.events.clear()
        self.send("response.create", response=response)
        self.work(until=lambda: self.of("response.done"))
        done = self.one("response.done")["response"]
        self.read_for_it = self.summarised | found(self.prompt)
        if then_idles:
            self.work()
        error = (done["status_details"] or {}).get("error")
        return error["code"] if error else done["status"]

    def ask(self, text, **response):
        self.write(text)
        return self.respond(**response)


def message(text, role="user"):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


@pytest.mark.parametrize("seed", range(30))
def test_every_word_is_in_the_prompt_or_was_read_by_the_summariser(seed):
    rng, said = random.Random(seed), 0
    call = Modelled(token_chars=rng.choice([2, 4, 6]), tells_window=rng.random() < 0.7)
    call.write("Speak French.", "system")
    for _ in range(25):
        for _ in range(rng.choice([1, 1, 1, 30])):
            count = rng.choice([1, 5, 20, 300])
            call.write(words(said, count), rng.choice(["user", "user", "assistant"]))
            said += count
        if rng.random() < 0.1:
            call.detach()
            call.served = len(call.commands)
            call.attach(call.info)
        options = rng.choice([{}, {}, {"instructions": "Be brief."}, {"conversation": "none"}])
        assert call.ask("Well?", then_idles=rng.random() < 0.5, **options) == "completed"
        assert call.read_for_it == found(words(0, said))
        assert "Speak French." in call.prompt[0].parts


@pytest.mark.parametrize("role", ["user", "system"])
@pytest.mark.parametrize("tells_window", [True, False])
@pytest.mark.parametrize("count", [1_300, 9_000])
def test_an_item_that_cannot_fit_fails_its_response_and_the_next_works(role, tells_window, count):
    call = Modelled(tells_window=tells_window)
    assert call.ask("My name is Ada.") == "completed"
    call.write(words(0, count), role, id="handbook")
    assert call.ask("What does it say?", then_idles=False) == "context_length_exceeded"
    assert "handbook" in call.one("response.done")["response"]["status_details"]["error"]["message"]
    assert call.ask("Who am I?") == "completed"
    assert "My name is Ada." in str(call.prompt)
    assert call.ask("And now?") == "completed"
    if role == "user":
        assert call.summarised == found(words(0, count)) and "Note" in str(call.prompt)
    else:
        assert "too long to read" in str(call.prompt) and not call.summaries


def test_a_tools_output_that_cannot_fit_is_no_different():
    call = Modelled()
    item = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    call.send("conversation.item.create", item=item)
    call.output("c", words(0, 2_000))
    assert call.respond() == "context_length_exceeded"
    assert call.ask("Well?") == "completed"
    assert call.summarised == found(words(0, 2_000))


def test_system_items_that_cannot_fit_together_fail_one_response():
    call = Modelled()
    for number in range(50):
        call.write(words(40 * number, 40), "system")
    assert [call.ask("Hi."), call.ask("Hi?")] == ["context_length_exceeded", "completed"]
    assert 500 < len(found(call.prompt)) < 2_000 and not call.summarised


def test_an_explicit_input_is_summarised_apart_or_else_refused():
    call = Modelled()
    call.ask("My name is Bo.")
    items = [message(words(100 * number, 100)) for number in range(40)]
    assert call.respond(input=items, conversation="none") == "completed"
    assert call.read_for_it == found(words(0, 4_000)) and "Bo" not in str(call.prompt)
    too_long = [message(words(0, 2_000)), message("What does it say?")]
    assert call.respond(input=too_long) == "context_length_exceeded"
    call.ask("Who am I?")
    assert call.prompt[1].parts == ("My name is Bo.",)


@pytest.mark.parametrize(
    ("size", "status"), [(5_000, "completed"), (45_000, "context_length_exceeded")]
)
def test_one_responses_long_instructions_cost_later_ones_nothing(size, status):
    call = Modelled()
    for number in range(5):
        call.ask(words(100 * number, 100))
    assert call.ask("Who am I?", instructions="x" * size) == status
    call.ask("Well?")
    assert found(call.prompt) == found(words(0, 500))


def test_instructions_that_cannot_fit_cost_the_history_nothing():
    call = Modelled()
    call.ask("My name is Bo.")
    call.update(instructions="x" * 9_000)
    assert call.ask("Who am I?") == "context_length_exceeded"
    call.update(instructions="Be brief.")
    assert call.respond() == "completed" and call.prompt[1].parts == ("My name is Bo.",)


@pytest.mark.parametrize("summary", [("failed", "Half a"), ("done", ""), ("done", " \n")])
def test_a_failed_or_empty_summary_retires_nothing(summary):
    call, statuses = Modelled(), []
    call.summary, working = lambda: summary, call.summary
    while "context_length_exceeded" not in statuses:
        statuses.append(call.ask(words(50 * len(statuses), 50)))
        assert statuses[-1] != "completed" or len(found(call.prompt)) == 50 * len(statuses)
    assert statuses.count("completed") > 15
    call.summary = working
    assert call.respond() == "completed"
    assert call.read_for_it == found(words(0, 50 * len(statuses)))


def test_a_long_call_stays_within_its_budget_and_no_turn_waits_for_a_summary():
    call, sizes = Modelled(), []
    call.summary = lambda: ("done", f"Note {call.summaries}." + " More." * 40)
    for turn in range(300):
        call.write(words(20 * turn, 20))
        before = call.summaries
        call.respond(then_idles=False)
        assert call.summaries == before
        sizes.append(call.one("response.done")["response"]["usage"]["input_tokens"])
        call.work()
    assert 1_400 < max(sizes) < 1_800
    assert call.read_for_it == found(words(0, 6_000))


def test_a_second_cache_reads_the_shorter_context_before_it_is_used():
    call = Modelled(window=8_000)
    while not call.all(link.DropStandby):
        call.ask(words(0, 100))
    standby, (dropped,) = call.last(link.Prefill, standby=True), call.all(link.DropStandby)
    assert "Note" not in str(call.prompt) and dropped.promote
    call.ask("Well?")
    assert call.prompt[:-1] == standby.context[:-1] and "Note 1." in str(call.prompt)


@pytest.mark.parametrize("while_summarising", [False, True])
def test_a_deleted_item_leaves_the_summary_too_and_its_neighbours_do_not(while_summarising):
    call = Modelled()
    call.summary = lambda: ("done", "The PIN is 1234." if call.summaries == 1 else "More.")
    call.write("My PIN is 1234.", id="pin")
    while not call.all(link.Generate, aside=True):
        call.ask(words(0, 100), then_idles=False)
    if not while_summarising:
        call.work()
        call.ask("Well?")
        assert "The PIN is" in str(call.prompt)
    call.send("conversation.item.delete", item_id="pin")
    call.work()
    call.ask("And now?")
    assert "1234" not in str(call.prompt) and len(found(call.prompt)) == 100


def test_items_past_the_limit_are_still_read_and_then_refused(monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 100)
    call = Modelled()
    call.write("Speak French.", "system")
    for number in range(200):
        call.write(words(10 * number, 10))
    assert len(call.of("conversation.item.deleted")) == 100
    assert call.refusal() == ("payload_too_large", "item")
    assert call.respond() == "completed" and call.read_for_it == found(words(0, 1_990))
    assert call.ask("Well?") == "completed" and not call.of("error")


def test_old_camera_frames_go_between_turns():
    call, counts = Modelled(window=8_000), []
    for _ in range(20):
        frame = call.show()
        call.ask("Look.")
        assert frame in call.prompt[-1].parts
        counts.append(str(call.prompt).count("PictureRef"))
    assert counts[:11] == [1, 2, 3, 4, 5, 6, 7, 8, 9, 5, 6] and max(counts) == 9


def test_the_work_for_an_item_does_not_grow_with_the_history():
    def calls_for(count):
        call, made = Modelled(window=100_000), [0]

        def note(*_):
            made[0] += 1

        sys.setprofile(note)
        try:
            for number in range(count):
                call.write(f"Item {number}.", "user" if number % 2 else "assistant")
                call.wait(0.0002)
                call.work()
        finally:
            sys.setprofile(None)
        return made[0] / count

    assert calls_for(2_000) < 1.5 * calls_for(200)


@pytest.mark.parametrize("tells_window", [True, False])
@pytest.mark.parametrize("cause", ["instructions", "tools", "paste"])
def test_a_system_item_that_fits_outlasts_whatever_else_does_not(cause, tells_window):
    call, rules = Modelled(tells_window=tells_window), words(0, 900 if cause == "paste" else 300)
    call.write(rules, "system")
    assert call.ask("Hi.") == "completed"
    if cause == "instructions":
        call.update(instructions="x" * 9_000)
        status = call.ask("Well?")
        call.update(instructions="Be brief.")
    elif cause == "tools":
        tool = {"type": "function", "name": "f", "description": "x" * 9_000}
        status = call.ask("Well?", tools=[tool], conversation="none")
    else:
        status = call.ask(words(1_000, 300))
    assert (status, call.ask("And now?")) == ("context_length_exceeded", "completed")
    assert rules in call.prompt[0].parts


def test_an_item_that_fits_alone_is_read_whatever_came_before_it():
    call = Modelled()
    for number in range(5):
        call.ask(words(2_000 + 20 * number, 20))
    assert call.ask(paste := words(0, 1_060)) == "completed" and paste in call.prompt[-1].parts


def test_a_refusal_of_a_context_that_has_since_shrunk_is_tried_again():
    call = Modelled()
    for number in range(16):
        call.write(words(100 * number, 100))
    call.send("response.create")
    call.work(until=lambda: call.all(link.Generate, aside=True))
    call.send("response.cancel")
    call.send("response.create")
    stale = call.commands.pop(call.commands.index(call.last(link.Generate, aside=False)))
    call.work()
    summaries = call.summaries
    call.commands.append(stale)
    call.work()
    assert call.of("response.done")[-1]["response"]["status"] == "completed"
    assert call.summaries == summaries


def test_a_deletion_loses_no_other_item_even_past_the_limit_or_as_a_response_waits(monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 200)
    call = Modelled()
    call.summary = lambda: ("done", f"Note {call.summaries}." + " More." * 40)
    for number in range(150):
        call.ask(words(20 * number, 20))
    call.engine(link.TurnEnded, 0, 3000, 2.3, committed=True)
    listed = next(entry for entry in call.conversation._history.entries if entry.role == "user")
    call.send("response.create")
    call.send("conversation.item.delete", item_id=listed.id)
    call.engine(link.Transcript, 0, "Well?", final=True)
    restored = found(call.last(link.Generate, aside=False).request)
    before, after = (f"w{int(listed.text[1:6]) + step:05}" for step in (-1, 20))
    assert {before, after} <= restored and not restored & found(listed.text)


def test_a_client_that_asks_only_out_of_band_can_add_items_without_end(monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 50)
    call = Modelled(window=400)
    for number in range(300):
        call.write(words(5 * number, 5))
        assert not call.of("error")
        call.respond(conversation="none", input=[message("Hi.")])
