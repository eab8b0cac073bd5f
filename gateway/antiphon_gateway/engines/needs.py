"""What a session needs of an engine, where a pool has engines of more than one kind."""

from dataclasses import dataclass, replace

from antiphon_protocol.link import EngineInfo


@dataclass(frozen=True)
class Need:
    talks: bool = False
    sees: bool = False
    draws: bool = False
    model: str | None = None  # a wish: most clients name a model that is not served

    def is_met(self, engine: EngineInfo) -> bool:
        return not (
            (self.talks and engine.only_draws)
            or (self.sees and not engine.sees)
            or (self.draws and engine.diffusion is None)
        )

    def is_named(self, engine: EngineInfo) -> bool:
        drawer = engine.diffusion.model if engine.diffusion else engine.model
        return self.model in (engine.model, drawer)

    def is_usual(self, engine: EngineInfo) -> bool:
        """A request that does not say what it is for is most likely for talk."""
        return self.draws or not engine.only_draws

    def after(self, engine: EngineInfo) -> "Need":
        """Its history may hold pictures now, and its user knows this model."""
        model = self.model if self.is_named(engine) else engine.model
        return replace(self, sees=engine.sees, model=model)


ANY, TALKER, DRAWER = Need(), Need(talks=True), Need(draws=True)
WATCHER = Need(talks=True, sees=True)
