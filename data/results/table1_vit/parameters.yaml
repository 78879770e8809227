models:
  hf:google/vit-base-patch16-224: [vit.layers.2, vit.layers.6, vit.layers.11]
concepts: dtd/images
random: imagenet/random
n_sets: 30
baseline_sets: 2
set_size: 60
timed_svms: 3
n_random: 660
memory_gb: 14
