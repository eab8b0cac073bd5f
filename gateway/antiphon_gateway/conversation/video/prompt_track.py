"""Decides which blend of prompts each chunk of a video is drawn from."""

from dataclasses import dataclass, field

from antiphon_protocol import limits

DEFAULT_TRANSITION = 3

Blend = dict[str, float]  # the weight of each prompt; they sum to one


@dataclass(frozen=True)
class Steer:
    id: str
    prompt: str
    chunks: int = DEFAULT_TRANSITION


@dataclass
class Boundary:
    """What happens just before a chunk. Each steer ends once: completed, or superseded."""

    blend: Blend
    started: list[str] = field(default_factory=list)
    active: list[str] = field(default_factory=list)
    completed: list[str] = field(default_factory=list)
    superseded: list[str] = field(default_factory=list)


@dataclass
class _Transition:
    steer: Steer
    source: Blend
    step: int = 0


class PromptTrack:
    def __init__(self, prompt: str) -> None:
        self._blend = {prompt: 1.0}
        self._transition: _Transition | None = None
        self._pending: Steer | None = None
        self.overwritten: list[str] = []  # since the last boundary

    @property
    def unfinished(self) -> list[str]:
        steers = (self._transition.steer if self._transition else None, self._pending)
        return [*self.overwritten, *(steer.id for steer in steers if steer)]

    def steer(self, steer: Steer) -> None:
        """Queues a steer. The last before a boundary wins."""
        if self._pending:
            self.overwritten.append(self._pending.id)
        self._pending = steer

    def advance(self) -> Boundary:
        boundary, self.overwritten = Boundary(self._blend, superseded=self.overwritten), []
        self._step(boundary)
        if steer := self._pending:
            if self._transition:
                boundary.superseded.append(self._transition.steer.id)
            boundary.started.append(steer.id)
            self._transition, self._pending = _Transition(steer, _pruned(self._blend)), None
            self._step(boundary)
        return boundary

    def _step(self, boundary: Boundary) -> None:
        if (transition := self._transition) is None:
            return
        steer, transition.step = transition.steer, transition.step + 1
        boundary.active.append(steer.id)
        if transition.step >= steer.chunks:
            boundary.completed.append(steer.id)
            self._blend, self._transition = {steer.prompt: 1.0}, None
        else:
            share = transition.step / steer.chunks
            self._blend = {text: weight * (1 - share) for text, weight in transition.source.items()}
            self._blend[steer.prompt] = self._blend.get(steer.prompt, 0.0) + share
        boundary.blend = self._blend


def _pruned(blend: Blend) -> Blend:
    """Makes room for one more prompt, since a user may never let a blend finish."""
    if len(blend) < limits.BLENDED_PROMPTS:
        return blend
    kept = sorted(blend, key=blend.__getitem__)[1:]
    total = sum(blend[text] for text in kept)
    return {text: blend[text] / total for text in kept}
