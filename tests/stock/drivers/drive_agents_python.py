"""A call through the OpenAI Agents SDK for Python."""

from harness import INSTRUCTIONS, WEATHER, Microphone, converse, plan, report, run

# isort: split
import asyncio
import json

from agents import function_tool
from agents.realtime import RealtimeAgent, RealtimeRunner


@function_tool
def get_weather(city: str) -> str:
    """Get the current weather for a city."""
    report["calls"].append({"city": city})
    return json.dumps(WEATHER)


async def main():
    tools = [get_weather] if plan.get("tools") else []
    runner = RealtimeRunner(RealtimeAgent(name="Assistant", instructions=INSTRUCTIONS, tools=tools))
    config = {"url": f"ws://{plan['address']}/v1/realtime", "api_key": plan.get("key", "unused")}
    items = []
    report["truncated_ms"] = []

    def history():
        # The SDK takes away a reply's status at each piece of its transcript.
        return [
            (item.role, "".join(part.transcript or "" for part in item.content))
            for item in items
            if item.type == "message"
            and (item.role == "user" or item.status in ("completed", "incomplete"))
        ]

    async def watch(session):
        async for event in session:
            match event.type:
                case "audio":
                    report["audio_bytes"] += len(event.audio.data)
                case "audio_interrupted":
                    report["interruptions"] += 1
                case "history_added":
                    items.append(event.item)
                case "history_updated":
                    items[:] = event.history
                case "error":
                    report["errors"].append(str(event.error))
                case "raw_model_event" if event.data.type == "raw_server_event":
                    if event.data.data["type"] == "conversation.item.truncated":
                        report["truncated_ms"].append(event.data.data["audio_end_ms"])

    microphone = Microphone()
    async with await runner.run(model_config=config) as session, asyncio.TaskGroup() as group:
        tasks = [group.create_task(watch(session)), microphone.connect(session.send_audio)]
        await converse(microphone, history)
        for task in tasks:
            task.cancel()


run(main)
