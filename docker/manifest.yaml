# Three sites, of which one mislabels its digits, under Fed_BVA and the median.
rounds: 20
data: {name: digits, public_size: 32}
model: mlp
clients:
  count: 3
  training: {name: sgd, batch_size: 32, lr: 0.1}
attack: {name: static-flip, count: 1}
strategy:
  aggregator: median
  shared_examples: {name: bva, epsilon: 0.1}
evaluation:
  every: 5
  attacks:
    fgsm: {name: fgsm, epsilon: 0.1}
