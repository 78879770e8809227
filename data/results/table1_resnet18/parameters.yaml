models:
  resnet18.a1_in1k: [layer2, layer3, layer4]
concepts: dtd/images
random: imagenet/random
n_sets: 30
baseline_sets: 2
set_size: 60
timed_svms: 3
memory_gb: 14
