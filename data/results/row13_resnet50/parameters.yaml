# The paper's layers, its 30 random sets and its 60 and 60 images, on the 13 textures of which we have 120 images.
models:
  resnet50.a1_in1k:
    [maxpool, layer1, layer2, layer3, layer4]
concepts: dtd/images
random: imagenet/random
n_sets: 30
set_size: 60
baseline_sets: {lda: 2, sparse_logistic: 2}  # these two cannot share inner products, and would take hours on all 30
timed_svms: 13
memory_gb: 10
