"""A Mage-VL checkpoint was trained with a gate, which takes no request and finds events."""

from collections.abc import Sequence

from antiphon_engine.backends.llm.mage import MageModel
from antiphon_engine.interfaces import ResolvedFrame, Verdict
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_protocol.link import GateInfo, GateRequest

_PROMPT = "Describe in detail what is happening in this video."


class MageGate:
    reads_clips = True
    most_pixels: int | None = None

    def __init__(self, model: MageModel, window: int) -> None:
        self._model, self.info = model, GateInfo(0.5, window, trained=True)

    def open(self) -> "MageGate":
        return self

    async def judge(
        self,
        request: GateRequest,
        frames: Sequence[ResolvedFrame],
        fresh: int,
        memory: str,
        control: JobControl,
    ) -> Verdict:
        window = [frame.pictures[-1] for frame in frames[-self.info.window :]]
        scores = [each async for each in self._model.stream(self._model.score(window), control)]
        return Verdict([scores], f"{request.request}\n{_PROMPT}".strip())
