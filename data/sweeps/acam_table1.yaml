# ACAM's Table 1, a run for each data set and backbone. Each trains three heads with three seeds, on a GPU.
# AwA2's Px. TPR needs masks of your own, since the paper's are not published.
notebook: 08_acam
preset: paper
parameters:
  checkpoint_dir: checkpoints/acam_table1
cases:
  - {dataset: cub, psi: 1}
  - {dataset: awa2, psi: 0.5}
  - {dataset: kits, psi: 0.5}
  - {dataset: mnist, psi: 2}
  - {dataset: mnist_parity, psi: 2}
  - {dataset: apy, psi: 2}
grid:
  backbone:
    - vit_base_patch16_224.augreg_in21k_ft_in1k
    - vit_large_patch16_224.augreg_in21k_ft_in1k
    - swin_base_patch4_window7_224.ms_in22k_ft_in1k
