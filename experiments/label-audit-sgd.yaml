# Local epochs and client sampling, with a fifth of the clients flipping every label.
# 8 runs, about 2 minutes of one core.
rounds: 100
data: {name: mnist, normalize: {mean: 0.5, std: 0.5}, public_per_class: 6}
model: mlp
clients:
  count: 50
  per_round: 10
  training: {name: sgd, epochs: 1, batch_size: 32, lr: 0.01, momentum: 0.9}
evaluation: {every: 5}
sweep:
  data.partition: [{name: dirichlet, beta: 0.3}, shards]
  attack: [{name: static-flip, count: 10}, none]
  strategy.aggregator: [label-audit, mean]
