# The paper's layers, its 30 random sets and its 60 and 60 images, on the 13 textures of which we have 120 images.
models:
  hf:google/vit-base-patch16-224:
    [classifier, vit.embeddings, vit.layers.0, vit.layers.1, vit.layers.2, vit.layers.3, vit.layers.4, vit.layers.5,
     vit.layers.6, vit.layers.7, vit.layers.8, vit.layers.9, vit.layers.10, vit.layers.11]
concepts: dtd/images
random: imagenet/random
n_sets: 30
set_size: 60
baseline_sets: {lda: 2, sparse_logistic: 2}  # these two cannot share inner products, and would take hours on all 30
timed_svms: 13
memory_gb: 13
