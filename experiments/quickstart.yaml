# Three of ten clients mislabel their digits, and FABA drops them. Needs no download.
# A few seconds.
rounds: 300
data: {name: digits, normalize: {mean: 0.5, std: 0.5}, partition: iid}
model: mlp
clients:
  count: 10
  training: {name: momentum, batch_size: 32, lr: 0.2}
attack: {name: static-flip, count: 3}
strategy: {aggregator: faba}
evaluation: {every: 20}
