"""How a conversation behaves: the server's options, and what its surface changes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from antiphon_gateway.conversation.state.defaults import Defaults
from antiphon_gateway.conversation.state.grant import Grant
from antiphon_gateway.options import WatchOptions


@dataclass(frozen=True)
class Policy:
    options: WatchOptions = field(default_factory=WatchOptions)
    task_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))  # the server's
    converses: bool = True  # false where there is only a watch, and so no history
    in_ticks: bool = False  # the client waits for each frame's outcome, and hears nothing between
    may_delegate: bool = True
    in_spare_time: bool = False  # calls come before it
    draws: bool = False  # the engine has a pipeline
    mcp_servers: tuple[str, ...] = ()  # their labels
    cache_salt: str = ""
    defaults: Defaults = field(default_factory=Defaults)
    grant: Grant | None = None  # of the client secret that opened the session

    def granted(self, grant: Grant) -> "Policy":
        """Returns the policy for a secret's session, which is not even told of other servers."""
        labels = tuple(label for label in self.mcp_servers if label in grant.servers)
        return replace(self, grant=grant, mcp_servers=labels)

    @property
    def delegates(self) -> list[str]:
        """The kinds of work that can be handed on."""
        options = self.options
        kinds = [*options.delegation_urls, *(options.drawing_delegations if self.draws else ())]
        return list(dict.fromkeys(kinds)) if self.may_delegate else []
