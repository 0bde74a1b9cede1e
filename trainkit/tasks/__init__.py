"""Tasks. Nothing imports them: a `_target_` in the configuration is the only way in."""
