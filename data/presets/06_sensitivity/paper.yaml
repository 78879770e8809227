# Needs: conceptbook fetch dtd, and ImageNet photos laid out as docs/data.md shows.
models:
  resnet50.a1_in1k: layer4
  hf:google/vit-base-patch16-224: vit.layers.11
  inception_v3.tv_in1k: Mixed_7c
concepts: dtd/images
random: imagenet/random
n_random: 6200
