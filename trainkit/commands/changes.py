"""Which keys of a stored run may change. A change is applied or refused, never ignored."""

from fnmatch import fnmatchcase

from trainkit.config.typed import Part
from trainkit.errors import InputError
from trainkit.settings import Config, difference

# Each of these would make the saved state, or the scores so far, mean something else.
FIXED_IN_A_RUN = (
    *("seed", "init_from", "*._target_", "trainer.freeze", "trainer.keep_best"),
    *("trainer.lr_scales", "trainer.lr_scales.*", "trainer.validate_first", "trainer.validate_first.*"),
    *("trainer.monitor", "trainer.monitor_mode", "trainer.validate_examples"),
    *("optimizer.amsgrad", "optimizer.centered", "optimizer.fused", "optimizer.foreach"),
)
FOR_INFERENCE = ("model.*", "data.*", "trainer.device", "trainer.precision", "trainer.threads", "seed")


def check_for_resume(old: Config, new: Config) -> None:
    # Whether a file is the same is told by its content, wherever it lies now.
    paths = {f"data.{key}" for key in Part(old["data"]).paths().keys() & Part(new["data"]).paths().keys()}
    for key, (before, after) in difference(old, new).items():
        if (
            _matches(key, FIXED_IN_A_RUN)
            or _is_fixed(key, old)
            or (key.startswith("data.") and key not in paths)
            or (key == "trainer.ema" and None in (before, after))
        ):
            raise InputError(
                f"{key} cannot change within a run. Start a new one, with init_from to keep the weights."
            )


def check_for_inference(old: Config, new: Config) -> None:
    for key in difference(old, new):
        if not _matches(key, FOR_INFERENCE) or key.endswith("._target_") or _is_fixed(key, old):
            raise InputError(f"{key} belongs to training, and cannot change for a trained model.")


def _is_fixed(key: str, config: Config) -> bool:
    section, _, rest = key.partition(".")
    return section in ("model", "data") and rest.split(".")[0] in Part(config[section]).cls.fixed


def _matches(key: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)
