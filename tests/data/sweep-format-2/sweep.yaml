rounds: 3
data: {name: digits, validation: 0.1, public_per_class: 2}
model: softmax
clients: {count: 3}
attack: static-flip
sweep:
  strategy.aggregator: [mean, label-audit]
