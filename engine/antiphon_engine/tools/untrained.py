"""This tool caller suits a model whose template knows nothing of tools."""

from collections.abc import AsyncGenerator, Sequence

from antiphon_engine.interfaces import Chat, Output, PromptMessage
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.tools import prose
from antiphon_engine.tools.routing import Router
from antiphon_engine.tools.writing import BaseCaller, MadeCalls, ReplyBudget, call_of, check_for
from antiphon_protocol.link import Tool, Toolbox


class UntrainedCaller(BaseCaller):
    def __init__(self, chat: Chat, router: Router) -> None:
        super().__init__(chat)
        self._router = router

    async def prefill(
        self, messages: Sequence[PromptMessage], toolbox: Toolbox | None, control: JobControl
    ) -> None:
        if toolbox:
            await self._router.prefill(toolbox, control)
        await self.chat.prefill(self.context(messages, toolbox), control)

    def context(
        self, messages: Sequence[PromptMessage], toolbox: Toolbox | None
    ) -> list[PromptMessage]:
        return prose.as_prose(messages, prose.information)

    async def _with_tools(
        self,
        reply: ReplyBudget,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        made: MadeCalls,
    ) -> AsyncGenerator[Output]:
        # After a tool's output it is time to answer, so such a model does not chain its calls.
        if not toolbox.required and messages[-1].role != "user":
            return
        written, called = "", set[str]()
        for tool in await self._router.choose(messages, toolbox, reply.control):
            written += _introduction(tool, again=tool.name in called)
            check = check_for(tool, messages, toolbox)
            missing = await reply.arguments(tool, written, "", check=check)
            for output in reply.take_unspoken():
                yield output
            if missing:
                reply.advise(prose.ask_for(missing))
            if missing or reply.cut_short:
                return
            written += f"{reply.text}\n"
            if made.add(call := call_of(tool, reply, check)):
                called.add(tool.name)
                yield call


def _introduction(tool: Tool, *, again: bool) -> str:
    if again:
        return "And for the other one, the details in JSON are: "
    purpose = " ".join((tool.description or tool.name).split())[:300]
    return f" I will use {tool.name} ({purpose}). From your request, the details in JSON are: "
