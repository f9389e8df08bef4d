# Peng et al.'s Table 3 at beta 0.1, with every batch of one client mislabelled.
# About 25 seconds.
rounds: 20000
data:
  name: mnist
  normalize: {mean: 0.5, std: 0.5}
  partition: {name: dirichlet, beta: 0.1, min_size: 4000, balanced: true, seed: 1}
model: mlp
clients:
  count: 10
  training: {name: momentum, batch_size: 1, lr: 0.01, alpha: 0.1, weight_decay: 0.0085}
attack: {name: static-flip, count: 1, probability: 1}
strategy: {aggregator: faba}
evaluation: {every: 100}
