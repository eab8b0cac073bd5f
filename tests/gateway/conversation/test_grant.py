"""How a client secret's MCP declaration bounds its holder's."""

import itertools

import pytest

from antiphon_gateway.conversation.mcp.calls import McpOutcome, McpRequest
from antiphon_gateway.conversation.state.policy import Grant
from antiphon_gateway.conversation.state.settings import mcp_tools, new_session, updated
from tests.gateway.conversation.test_mcp import HOME, PARIS, POLICY, TOOLS, TRUSTED, UNLOCK
from tests.support.scripted import Script

FILTERS = [
    {"tool_names": names, "read_only": read_only}
    for names in (None, [], ["a"], ["b", "c"])
    for read_only in (None, True, False)
]
RULES = [None, "always", "never"] + [
    {"always": always, "never": never}
    for always in (None, *FILTERS[1::2])
    for never in (None, *FILTERS[::2])
]
ANY_TOOL = list(itertools.product("abcd", (True, False)))


def session_with(declared):
    return updated(new_session(), {"tools": [declared]})


def combinations(field, values):
    """Each minted declaration with each that is asked for, and the one that is then in force."""
    for minted, asked in itertools.product(
        [session_with(HOME | {field: v}) for v in values], repeat=2
    ):
        confined = Grant(minted).confine(asked)
        assert minted is not asked or confined == asked
        yield [mcp_tools(each)[0] for each in (minted, asked, confined)]


def test_a_tool_is_allowed_only_if_both_allow_it():
    for minted, asked, confined in combinations("allowed_tools", [None, [], ["a", "b"], *FILTERS]):
        for tool in ANY_TOOL:
            assert confined.allows(*tool) == (minted.allows(*tool) and asked.allows(*tool))


def test_a_call_needs_approval_if_either_says_so():
    for minted, asked, confined in combinations("require_approval", RULES):
        for tool in ANY_TOOL:
            needed = minted.needs_approval(*tool) or asked.needs_approval(*tool)
            assert confined.needs_approval(*tool) or not needed


@pytest.mark.parametrize("root", ["session", "response"])
@pytest.mark.parametrize(("rule", "run"), [("never", ["get_weather"]), ("always", [])])
def test_no_call_gets_round_the_secret(root, rule, run):
    minted = HOME | {"allowed_tools": ["get_weather"], "require_approval": rule}
    call = Script(policy=POLICY.granted(Grant(session_with(minted))), tools=[minted])
    call.request_ended(McpOutcome(call.noticed(McpRequest)[0].id, tools=TOOLS))
    wider = [TRUSTED | {"allowed_tools": ["get_weather", "unlock"]}]
    call.update(tools=wider if root == "session" else [])
    call.write("Go on.")
    call.send("response.create", response={"tools": wider} if root == "response" else {})
    call.calls(PARIS, UNLOCK)
    assert [request.tool for request in call.noticed(McpRequest) if request.tool] == run
