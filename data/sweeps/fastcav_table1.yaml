# FastCAV's Table 1, a run a model. Times compare only within a run, so give each run a machine to itself.
notebook: 02_table1_benchmark
preset: paper
grid:
  row:
    - regnety_1280.swag_ft_in1k
    - inception_v3.tv_in1k
    - resnet50.a1_in1k
    - convnext_xxlarge.clip_laion2b_soup_ft_in1k
    - hf:google/vit-base-patch16-224
    - vit_huge_patch14_clip_224.laion2b_ft_in12k_in1k
    - eva_giant_patch14_336.m30m_ft_in22k_in1k
    - eva02_large_patch14_448.mim_m38m_ft_in22k_in1k
