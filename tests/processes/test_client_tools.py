import antiphon_client
from antiphon_protocol import server_events as events
from tests.support.clerk import CLERK
from tests.support.servers import running


async def test_a_tool_can_end_the_turn_with_no_answer():
    def mute():
        return antiphon_client.NoFollowUp("Muted.")

    def ring():
        return "Rung."

    seen = []
    with running("serve", "--port=0", env=CLERK) as server:
        async with antiphon_client.connect(server.wait_ready().url) as session:
            await session.use_tools(mute, ring)
            await session.update(output_modalities=["text"])
            await session.add_text("mute{}")
            await session.respond()
            async for event in session:
                assert not isinstance(event, events.Error), event
                if isinstance(event, events.ItemDone) and hasattr(event.item, "output"):
                    seen.append(event.item.output)
                    if seen == ["Muted."]:
                        await session.add_text("ring{}")
                        await session.respond()
                elif isinstance(event, events.TextDone):
                    break
    assert (seen, event.text) == (["Muted.", "Rung."], "Rung.")
