"""The Python interface: what the commands do, with results as values."""

from typing import Any

from trainkit.commands.train import train_job
from trainkit.config.compose import compose
from trainkit.engine.host import settings_kept


@settings_kept()
def train(recipe: str, *overrides: str) -> dict[str, Any]:
    """Train as `trainkit train +recipe=RECIPE OVERRIDES...` does.

    Returns the content of result.json, with the run's path under `directory`.
    """
    run = train_job(compose([f"+recipe={recipe}", *overrides]))
    return run.result().plain() | {"directory": run.path}
