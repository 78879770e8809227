# Every experiment of the notebook on the paper's ViT-Base and on CUB's own photos, with the whole pyramid and two
# blocks tuned. Its 515 test photos can show about 1 point of Px. TPR, and 2 to 3 points of accuracy.
dataset: cub
n_classes: 20
n_images: null
backbones:
  - vit_base_patch16_224.augreg_in21k_ft_in1k
  - deit_base_patch16_224.fb_in1k
  - swin_tiny_patch4_window7_224.ms_in1k
image_size: 112  # a quarter of the cost at the backbones' own 224
pyramid_size: null
attention_heads: [4, 32]
psis: [0.1, 10]
n_seeds: 3
epochs: 10
learning_rate: 7e-4  # cram's validation accuracy, with one seed, was 0.83, 0.85, 0.85 and 0.67 from 3e-4 to 3e-3
tuned_blocks: 2
tuning_epochs: 1
checkpoint_dir: checkpoints/ablations_vit
