"""A scripted conversation with a watch, in which the test plays the gate."""

from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.options import WatchOptions
from antiphon_protocol import link
from tests.support.scripted import INFO, Script

KETTLE = "Tell me when the kettle boils."
CONVERSING = link.GateInfo(0.5, 16, trained=True, converses=True)


def look(level):
    return bytes([level]) * 576


class Watched(Script):
    def __init__(
        self, query=KETTLE, *, gate=INFO.gate, options=None, spoken=False, tiny=True, **watch
    ):
        info = link.EngineInfo("model", True, ["en"], 4, 1000, gate, is_tiny=tiny)
        super().__init__(info=info, policy=Policy(WatchOptions(**options or {})))
        self.ms = -1000
        self.update(
            watch={"query": query, **watch}, output_modalities=["audio" if spoken else "text"]
        )

    def frame(self, level=None):
        """A second after the last. With no `level` the scene is still."""
        self.ms += 1000
        self.send("input_video_buffer.append", image="AAAA", timestamp_ms=self.ms)
        show = self.last(link.Show)
        seen = {"unchanged": True} if level is None else {"look": look(level)}
        self.engine(link.MediaRead, show.id, still=b"jpeg" * show.wants_still, **seen)
        return show.id

    def score(self, *scores, **verdict):
        job = self.last(link.RunGate).job
        rows = scores if scores and isinstance(scores[0], list) else [list(scores)] * bool(scores)
        self.engine(link.GateScores, job, list(rows), "Is it?", **verdict)
        self.engine(link.Ended, job, "done")

    def see(self, *scores):
        """A changed frame for each score, and a remark wherever one is made. Gives the actions."""
        for score in scores:
            self.frame(0)
            self.score(score)
            if self.types().count("response.created") > self.types().count("response.done"):
                self.say("It boils.")
        return self.actions()[-len(scores) :]

    def actions(self):
        return [event["action"] for event in self.of("watch.decision")]

    def remark(self):
        """The job of the latest response."""
        return [each for each in self.all(link.Generate) if each not in self.note_jobs()][-1]

    def say(self, text=None):
        job = self.remark()
        self.engine(link.Words, job.job, text or job.request.script, 1, 1000)
        if job.request.speech:
            self.engine(link.Sound, job.job, data=bytes(48_000))
        self.engine(link.Ended, job.job, "done", 1)
        return text or job.request.script

    def note_jobs(self):
        return [each for each in self.all(link.Generate) if each.request.max_tokens == 48]

    def note(self, text):
        job = self.note_jobs()[-1].job
        self.engine(link.Words, job, text, 1)
        self.engine(link.Ended, job, "done", 1)

    def ask(self, text):
        self.write(text)
        self.send("response.create")

    def held(self):
        """The pictures that the engine has, and has not been told to forget."""
        forgotten = {key for each in self.all(link.Forget) for key in each.ids}
        return self.kept - forgotten
