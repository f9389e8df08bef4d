# Zhou et al.'s Fed_BVA on CIFAR-10. They state no epsilon or PGD step, so those are ours.
# Days of one core: use a GPU.
rounds: 100
data:
  name: cifar10
  normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2023, 0.1994, 0.2010]}
  partition: iid
  public_per_class: 3
model: cifar-cnn
clients:
  count: 20
  per_round: 4
  training: {name: sgd, epochs: 5, batch_size: 128, lr: 0.01, momentum: 0.9, augment: [crop, flip]}
strategy:
  aggregator: mean
  shared_examples: {name: bva, epsilon: 8/255, variance_weight: 0.64}
evaluation:
  every: 10
  attacks:
    fgsm: {name: fgsm, epsilon: 8/255}
    pgd-20: {name: pgd, epsilon: 8/255, steps: 20, step_size: 2/255}
    pgd: {name: pgd, epsilon: 8/255}
