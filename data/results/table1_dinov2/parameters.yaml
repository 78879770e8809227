models:
  hf:facebook/dinov2-small: [encoder.layer.2, encoder.layer.6, encoder.layer.11]
concepts: dtd/images
random: imagenet/random
n_sets: 30
baseline_sets: 2
set_size: 60
timed_svms: 3
n_random: 660
memory_gb: 14
