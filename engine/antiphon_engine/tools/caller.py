"""A tool caller writes a conversation's replies and calls in the way that suits the model."""

from antiphon_engine.interfaces import LanguageModel
from antiphon_engine.tools.deciding import DecidingCaller
from antiphon_engine.tools.routing import Router
from antiphon_engine.tools.served import CallingChat, ServedCaller
from antiphon_engine.tools.trained import TrainedCaller
from antiphon_engine.tools.untrained import UntrainedCaller

ToolCaller = ServedCaller | DecidingCaller | TrainedCaller | UntrainedCaller


def open_caller(model: LanguageModel) -> ToolCaller:
    """Open a tool caller, which has caches of its own and serves one job at a time."""
    if isinstance(chat := model.open(), CallingChat):
        return ServedCaller(chat)
    if model.call_syntax and not model.call_syntax.in_dialogue:
        return DecidingCaller(chat, model, model.call_syntax)
    if model.call_syntax:
        return TrainedCaller(chat, model.call_syntax)
    return UntrainedCaller(chat, Router(model.open()))
