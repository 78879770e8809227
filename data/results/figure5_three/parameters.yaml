# The paper's three networks and layers, on 13 textures. The random sets overlap, being drawn from 600 photos.
models:
  resnet50.a1_in1k: layer4
  hf:google/vit-base-patch16-224: vit.layers.11
  inception_v3.tv_in1k: Mixed_7c
concepts: dtd/images
random: imagenet/random
n_random: 600
n_trials: 10
