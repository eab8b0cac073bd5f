"""The parts of one conversation, wired together, and the little state that they share."""

from antiphon_gateway.conversation.editing import Editor
from antiphon_gateway.conversation.input.audio_replay import Tape
from antiphon_gateway.conversation.input.media import Media
from antiphon_gateway.conversation.input.queue import Inbox
from antiphon_gateway.conversation.input.turns import Turns
from antiphon_gateway.conversation.items import Intake
from antiphon_gateway.conversation.mcp.tools import McpTools
from antiphon_gateway.conversation.response.responder import Responder
from antiphon_gateway.conversation.state.history import History
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.video.controller import Director
from antiphon_gateway.conversation.watch.watcher import Watcher
from antiphon_protocol.session import Session


class Parts:
    def __init__(self, settings: Session, policy: Policy) -> None:
        self.settings = settings
        self.now = 0.0  # an input that has waited for the engine acts at the time of its answer
        self.out = out = Outbox(settings.id)
        self.inbox = Inbox(out)
        self.history = History(out)
        self.tape = Tape()
        self.media = Media(out, self.inbox)
        self.intake = Intake(self.inbox, self.history, self.media)
        self.mcp = McpTools(out, self.history, policy.mcp_servers)
        self.editor = Editor(out, self.history, self.mcp.calls)
        self.turns = Turns(out, self.history, self.tape)
        self.responder = Responder(out, self.history, self.media, self.turns, self.mcp)
        self.director = Director(out, self.inbox, self.media)
        self.turns.on_words = self.director.hear
        self.responder.in_spare_time = policy.in_spare_time
        self.watcher: Watcher | None = None

    def stop_watching(self) -> None:
        if self.watcher:
            self.watcher.close()
        self.watcher = None

    def forget_pictures(self, lost: list[str]) -> None:
        self.history.forget_pictures(lost)
        if self.watcher:
            self.watcher.forget_pictures(lost)
