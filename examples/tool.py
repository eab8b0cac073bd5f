"""Asks a question that takes a tool to answer: `python examples/tool.py [URL]`."""

import sys

import antiphon_client
from antiphon_protocol import server_events as events


def get_weather(city: str) -> str:
    """Get the current weather for a city."""
    return f"It is 17 degrees and sunny in {city}."


with antiphon_client.connect_sync(*sys.argv[1:2]) as session:
    session.update(output_modalities=["text"])
    session.use_tools(get_weather)
    session.add_text("What's the weather in Paris?")
    session.respond()
    for event in session:
        match event:
            case events.ArgumentsDone():
                print(f"Calling {event.name} with {event.arguments}")
            case events.TextDone():
                print(event.text)
                break
            case events.Error():
                sys.exit(event.error.message)
