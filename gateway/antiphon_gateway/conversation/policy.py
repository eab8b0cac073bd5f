"""How a conversation behaves: the server's options, and what its surface changes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from antiphon_gateway.watch_options import WatchOptions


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

    @property
    def delegates(self) -> list[str]:
        """The kinds of work that can be handed on."""
        options = self.options
        kinds = [*options.delegation_urls, *(options.drawing_delegations if self.draws else ())]
        return list(dict.fromkeys(kinds)) if self.may_delegate else []
