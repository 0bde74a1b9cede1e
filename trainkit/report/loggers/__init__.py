"""More places for a run's records, chosen by `trainer.loggers`."""
