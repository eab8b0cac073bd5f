"""What null means in a session's settings."""

from antiphon_protocol import link
from tests.support.scripted import INFO, Script

CAT = "Tell me when you see a cat."


def test_null_gives_a_watchs_fields_back_to_the_server():
    call = Script()
    call.update(watch={"query": CAT, "threshold": 0.9, "persona": "silent", "cooldown_ms": 5})
    unset = dict.fromkeys(("threshold", "persona", "cooldown_ms", "requests"))
    call.update(watch=unset)
    assert call.of("session.updated")[-1]["session"]["watch"] == {"query": CAT, **unset}
    call.show()
    brief = call.last(link.RunGate).request
    assert (brief.threshold, brief.persona) == (INFO.gate.threshold, "default")


def test_null_leaves_the_threshold_of_turn_detection_as_it_is():
    call = Script()
    for threshold in (0.9, None):
        call.update(audio={"input": {"turn_detection": {"threshold": threshold}}})
    assert not call.of("error") and call.last(link.Listen).threshold == 0.9
