seed: 0
rounds: 3
data:
  name: digits
  path: null
  label: null
  client: null
  ignore: []
  image_size: null
  shape: null
  classes: null
  normalize: null
  bounds: null
  partition:
    name: iid
    seed: null
  validation: 0.0
  public_size: 16
  public_per_class: null
model:
  name: frozen.py:net
clients:
  count: 4
  per_round: 3
  training:
    name: momentum
    batch_size: 8
    lr: 0.1
    weight_decay: 0.0
    schedule:
      name: constant
    augment: []
    adversarial: null
    alpha: 0.1
  subclass: null
attack: null
strategy:
  aggregator:
    name: fltrust
    f: null
  pre_aggregators: []
  optimizer:
    name: sgd
    lr: 1.0
    momentum: 0.0
  shared_examples: null
evaluation:
  every: 2
  diagnostics: false
  attacks: {}
  attack_samples: null
deployment:
  quorum: null
  round_timeout: 300.0
  join_timeout: 300.0
