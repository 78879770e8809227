# The paper's layers, its 30 random sets and all 47 textures. Some have only 33 distinct images, so a set has 25.
models:
  resnet50.a1_in1k:
    [maxpool, layer1, layer2, layer3, layer4]
concepts: dtd47/images
random: imagenet/validation
methods: []
n_sets: 30
baseline_sets: 30
set_size: 25
timed_svms: 12
memory_gb: 10
