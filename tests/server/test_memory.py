"""What a call remembers, with the default models."""

import random

import pytest

from tests.support.servers import calling


def handbook(size):
    rng, lines = random.Random(size), []
    while sum(map(len, lines)) < size:
        team = rng.choice(["sales", "kitchen", "delivery", "cleaning", "garden", "front desk"])
        duty = rng.choice(["checks the stock", "locks the doors", "waters the plants", "meets"])
        day = rng.choice(["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"])
        lines.append(f"Rule {len(lines) + 1}: the {team} team {duty} every {day}. ")
    return "".join(lines)


@pytest.mark.parametrize("role", ["user", "system"])
async def test_a_handbook_that_cannot_fit_fails_its_response_and_the_next_works(server, role):
    content = [{"type": "input_text", "text": handbook(35_000)}]
    async with calling(server) as call:
        item = {"type": "message", "role": role, "content": content}
        await call.send("conversation.item.create", item=item)
        await call.write("What is the capital of France?")
        await call.send("response.create")
        error = (await call.response())["status_details"]["error"]
        assert error["code"] == "context_length_exceeded"
        assert "Paris" in await call.ask("What is the capital of France?")


@pytest.mark.slow
async def test_the_end_of_a_pasted_page_is_known_on_the_fifth_turn(server):
    async with calling(server) as call:
        await call.ask(f"{handbook(5_000)}The Wi-Fi password is marmalade.")
        for question in ("What is the capital of Peru?", "Name a fruit.", "Is ice cold?"):
            await call.ask(question)
        assert "marmalade" in (await call.ask("What is the Wi-Fi password?")).lower()


@pytest.mark.slow
async def test_a_booking_number_is_known_on_turn_24(server):
    async with calling(server) as call:
        await call.ask("Hello.")
        await call.ask("My booking number is 48213.")
        for subject in ["dogs", "rain", "trains", "bread", "Spain", "music", "the moon"]:
            for form in ("Tell me about {}.", "Why do people like {}?", "Say more about {}."):
                await call.ask(form.format(subject))
        assert "48213" in await call.ask("What is my booking number?")


@pytest.mark.slow
async def test_a_replayed_history_past_the_window_is_summarised_and_answered(server):
    async with calling(server) as call:
        await call.write("My name is Tamsin, and my booking number is 48213.")
        for line in handbook(33_000).split(". "):
            await call.write(line)
        assert "Paris" in await call.ask("What is the capital of France?")
        usage = call.of("response.done")[-1]["response"]["usage"]
        assert 2_000 < usage["input_tokens"] < 7_000
