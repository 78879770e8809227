# Table 3 at the pre-final layers, and Figure 8 up to the paper's million dimensions.
models:
  resnet50.a1_in1k: layer4
  hf:google/vit-base-patch16-224: vit.layers.11
  inception_v3.tv_in1k: Mixed_7c
concepts: dtd/images
random: imagenet/random
n_sets: 5
set_size: 60
n_timings: 10
largest_d: 1000000
