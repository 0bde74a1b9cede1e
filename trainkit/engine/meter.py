"""Where the time of the steps since the last log line went."""

from time import perf_counter


class Meter:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.parts = dict.fromkeys(("data", "forward", "backward", "optimizer"), 0.0)
        self.steps = self.seconds = self.tokens = self.examples = 0.0

    def begin_step(self) -> None:
        self._start = self._mark = perf_counter()

    def lap(self, part: str) -> None:
        """Charge the time since the last lap to a part of the step."""
        before, self._mark = self._mark, perf_counter()
        self.parts[part] += self._mark - before

    def end_step(self, tokens: float, examples: int) -> None:
        self.seconds += perf_counter() - self._start
        self.steps += 1
        self.tokens += tokens
        self.examples += examples

    def speeds(self) -> dict[str, float]:
        work = {"steps": self.steps, "examples": self.examples}
        if self.tokens != self.examples:
            work["tokens"] = self.tokens
        speeds = {f"{unit}_per_second": count / self.seconds for unit, count in work.items()}
        speeds |= {f"{part}_ms": 1000 * spent / self.steps for part, spent in self.parts.items()}
        return {f"speed/{name}": float(f"{value:.5g}") for name, value in speeds.items()}
