# Table 3's cell of beta 0.03 and probability 1, at half its length, with one thing changed.
# 32 runs, about 10 minutes of one core.
rounds: 10000
data:
  name: mnist
  normalize: {mean: 0.5, std: 0.5}
  partition: {name: dirichlet, beta: 0.03, min_size: 4000, balanced: true, seed: 1}
  public_per_class: 6
model: mlp
clients:
  count: 10
  training: {name: momentum, batch_size: 1, lr: 0.01, alpha: 0.1, weight_decay: 0.0085}
attack: static-flip
evaluation: {every: 500}
sweep:
  strategy.aggregator: [label-audit, mean, lfighter, fltrust]
  variant:
    fashion: {data.name: fashion-mnist}
    fashion-clean: {data.name: fashion-mnist, attack: none}
    dynamic: {attack: dynamic-flip}
    targeted: {attack: {name: targeted-flip, source: 1, target: 7}}
    lookalike: {attack: {name: targeted-flip, source: 4, target: 9, clients: [3]}}
    two-poisoned: {attack.count: 2}
    three-poisoned: {attack.count: 3}
    one-class: {data.partition: one-class}
