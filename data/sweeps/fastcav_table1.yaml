# FastCAV's Table 1, a run a model. Times compare only within a run, so give each run a machine to itself.
notebook: 02_table1_benchmark
preset: paper
grid:
  models:
    - regnety_1280.swag_ft_in1k:
        [head.fc, stem, s1, s2, s3, s4]
    - inception_v3.tv_in1k:
        [fc, Mixed_5b, Mixed_5c, Mixed_5d, Mixed_6a, Mixed_6b, Mixed_6c, Mixed_6d, Mixed_6e, Mixed_7a, Mixed_7b,
         Mixed_7c]
    - resnet50.a1_in1k:
        [maxpool, layer1, layer2, layer3, layer4]
    - convnext_xxlarge.clip_laion2b_soup_ft_in1k:
        [head.fc, stem, stages.0, stages.1, stages.2, stages.3]
    - hf:google/vit-base-patch16-224:
        [classifier, vit.embeddings, vit.layers.0, vit.layers.1, vit.layers.2, vit.layers.3, vit.layers.4,
         vit.layers.5, vit.layers.6, vit.layers.7, vit.layers.8, vit.layers.9, vit.layers.10, vit.layers.11]
    - vit_huge_patch14_clip_224.laion2b_ft_in12k_in1k:
        [head, patch_embed, blocks.0, blocks.7, blocks.15, blocks.23, blocks.31]
    - eva_giant_patch14_336.m30m_ft_in22k_in1k:
        [head, patch_embed, blocks.0, blocks.9, blocks.19, blocks.29, blocks.39]
    - eva02_large_patch14_448.mim_m38m_ft_in22k_in1k:
        [head, patch_embed, blocks.0, blocks.5, blocks.11, blocks.17, blocks.23]
