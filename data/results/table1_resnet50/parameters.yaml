models:
  resnet50.a1_in1k: [maxpool, layer1, layer2, layer3, layer4]
concepts: dtd/images
random: imagenet/random
n_sets: 30
baseline_sets: 2
set_size: 60
timed_svms: 2
memory_gb: 14
