# Two of label-audit's weakest cells of Table 3, with other seeds and so other public sets.
# 6 runs, about 3 minutes of one core.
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
strategy: {aggregator: label-audit}
evaluation: {every: 100}
sweep:
  cell:
    beta-0.01-p-1: {data.partition.beta: 0.01, attack.probability: 1}
    beta-0.05-p-0.4: {data.partition.beta: 0.05, attack.probability: 0.4}
  seed: [1, 2, 3]
