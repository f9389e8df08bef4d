# The 36 cells of Peng et al.'s Table 3, for the two rules that use a public set.
# 72 runs, about 40 minutes of one core.
rounds: 20000
data:
  name: mnist
  normalize: {mean: 0.5, std: 0.5}
  partition: {name: dirichlet, min_size: 4000, balanced: true, seed: 1}
  public_per_class: 6
model: mlp
clients:
  count: 10
  training: {name: momentum, batch_size: 1, lr: 0.01, alpha: 0.1, weight_decay: 0.0085}
attack: {name: static-flip, count: 1}
evaluation: {every: 100}
sweep:
  strategy.aggregator: [label-audit, fltrust]
  data.partition.beta: [0.01, 0.03, 0.05, 0.1, 1, 5]
  attack.probability: [0, 0.2, 0.4, 0.6, 0.8, 1]
