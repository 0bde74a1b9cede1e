# A search with Optuna: -m hydra/sweeper=optuna 'optimizer.lr=tag(log,interval(1e-4,1e-1))'
_target_: optuna
sampler: tpe  # or random; or grid, which tries every combination and ignores n_trials
n_trials: 20
n_startup_trials: 8  # drawn at random, before tpe has anything to learn from
seed: 0  # of the sampler
pruner: median  # or halving, which saves more steps and misses more late starters; or none
grace: null  # the first validation at which a trial may be pruned; null is 1 for a grid, and else 3
params: null  # KEY: RANGE, for a search that a recipe defines
