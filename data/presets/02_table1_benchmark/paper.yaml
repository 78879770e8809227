# Needs: conceptbook fetch dtd, and ImageNet photos laid out as docs/data.md shows.
# To run one network, add: -p row resnet50.a1_in1k
# The paper names architectures, not checkpoints. These have the dimensions of its Tables 1 and 4.
# Table 1's mean dimensions include the logits, for every model but ResNet-50. They come first, as the pre-final layer
# must come last. The model that needs most disk comes first too, so that a disk that is too small is refused at once.
models:
  regnety_1280.swag_ft_in1k:
    [head.fc, stem, s1, s2, s3, s4]
  inception_v3.tv_in1k:
    [fc, Mixed_5b, Mixed_5c, Mixed_5d, Mixed_6a, Mixed_6b, Mixed_6c, Mixed_6d, Mixed_6e, Mixed_7a, Mixed_7b,
     Mixed_7c]
  resnet50.a1_in1k:
    [maxpool, layer1, layer2, layer3, layer4]
  convnext_xxlarge.clip_laion2b_soup_ft_in1k:
    [head.fc, stem, stages.0, stages.1, stages.2, stages.3]
  hf:google/vit-base-patch16-224:
    [classifier, vit.embeddings, vit.layers.0, vit.layers.1, vit.layers.2, vit.layers.3, vit.layers.4, vit.layers.5,
     vit.layers.6, vit.layers.7, vit.layers.8, vit.layers.9, vit.layers.10, vit.layers.11]
  vit_huge_patch14_clip_224.laion2b_ft_in12k_in1k:
    [head, patch_embed, blocks.0, blocks.7, blocks.15, blocks.23, blocks.31]
  eva_giant_patch14_336.m30m_ft_in22k_in1k:
    [head, patch_embed, blocks.0, blocks.9, blocks.19, blocks.29, blocks.39]
  eva02_large_patch14_448.mim_m38m_ft_in22k_in1k:
    [head, patch_embed, blocks.0, blocks.5, blocks.11, blocks.17, blocks.23]
concepts: dtd/images
random: imagenet/random
n_sets: 30
baseline_sets: 30
set_size: 60
timed_svms: 47  # one for each texture in each layer
memory_gb: 10
checkpoint_dir: checkpoints/table1  # a few MB, from which a killed run resumes
