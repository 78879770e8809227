# Needs: conceptbook fetch dtd, and ImageNet photos laid out as docs/data.md shows.
models:
  resnet50.a1_in1k: layer4
  convnext_xxlarge.clip_laion2b_soup_ft_in1k: stages.3
  regnety_1280.swag_ft_in1k: s4
  hf:google/vit-base-patch16-224: vit.layers.11
  vit_huge_patch14_clip_224.laion2b_ft_in12k_in1k: blocks.31
  eva_giant_patch14_336.m30m_ft_in22k_in1k: blocks.39
  eva02_large_patch14_448.mim_m38m_ft_in22k_in1k: blocks.23
concepts: dtd/images
random: imagenet/random
n_sets: 30
largest_n: 30000
largest_d: 1000000
