# The four source models of Zhou et al.'s black-box table, for `fedrobust evaluate --source`.
# 4 runs, weeks of one core: use a GPU.
rounds: 100
data:
  name: cifar10
  normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2023, 0.1994, 0.2010]}
clients:
  count: 1
  training: {name: sgd, epochs: 1, batch_size: 64, lr: 0.01, momentum: 0.9, augment: [crop, flip]}
evaluation: {every: 10}
sweep:
  model: [resnet18, vgg11, xception, mobilenetv2]
