# The paper's layers, its 30 random sets and all 47 textures. Some have only 33 distinct images, so a set has 25.
models:
  hf:google/vit-base-patch16-224:
    [classifier, vit.embeddings, vit.layers.0, vit.layers.1, vit.layers.2, vit.layers.3, vit.layers.4, vit.layers.5,
     vit.layers.6, vit.layers.7, vit.layers.8, vit.layers.9, vit.layers.10, vit.layers.11]
concepts: dtd47/images
random: imagenet/validation
methods: []
n_sets: 30
baseline_sets: 30
set_size: 25
timed_svms: 12
memory_gb: 10
