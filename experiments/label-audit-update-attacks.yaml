# Two of ten clients send crafted updates, which label-audit was not made for.
# 36 runs, about 2 minutes of one core.
rounds: 1000
data:
  name: mnist
  normalize: {mean: 0.5, std: 0.5}
  partition: {name: dirichlet, beta: 1, min_size: 4000, balanced: true, seed: 1}
  public_per_class: 6
model: mlp
clients:
  count: 10
  training: {name: momentum, batch_size: 16, lr: 0.05, alpha: 0.1, weight_decay: 0.0085}
evaluation: {every: 250}
sweep:
  attack:
    - none
    - {name: sign-flip, count: 2, scale: 5}
    - {name: gaussian, count: 2}
    - {name: ipm, count: 2, epsilon: 5}
    - {name: alie, count: 2}
    - {name: min-max, count: 2}
    - {name: min-sum, count: 2}
    - {name: mimic, count: 2}
    - {name: fang, count: 2}
  strategy.pre_aggregators: [none, clip]
  strategy.aggregator: [label-audit, mean]
