"""What processes must agree on after each step, in one small reduction."""

from collections.abc import Sequence

from trainkit.engine.progress import Sums
from trainkit.engine.world import World


class Tally:
    def __init__(self, world: World) -> None:
        self.world = world
        self.names: list[str] = []
        """The order of the sums in the tensor. It is agreed anew only when a task reports a new one."""

    def __call__(self, sums: Sums, flags: Sequence[object]) -> tuple[Sums, list[bool]]:
        """The sums over all processes, and each flag, raised if any process raised it."""
        if self.world.size == 1:
            return sums, list(map(bool, flags))
        rows = [(1, *sums[name]) if name in sums else (0, 0, 0) for name in self.names]
        marks = [(bool(flag), 0, 0) for flag in (*flags, sums.keys() - self.names)]
        totals = self.world.total([*marks, *rows])
        *raised, has_news = (bool(row[0]) for row in totals[: len(marks)])
        if has_news:
            named = [name for names in self.world.gather(list(sums)) for name in names]
            self.names = list(dict.fromkeys(self.names + named))
            return self(sums, flags)
        found = zip(self.names, totals[len(marks) :], strict=True)
        return {name: (total, count) for name, (seen, total, count) in found if seen}, raised
