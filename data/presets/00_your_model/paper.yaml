# The setting of the paper's Figure 14. Needs: conceptbook fetch dtd, and ImageNet photos (see docs/data.md).
model: torchvision:googlenet
layers: [inception3b, inception4c, inception5a]
concepts:
  polka-dotted: dtd/images/polka-dotted
  striped: dtd/images/striped
  zigzagged: dtd/images/zigzagged
random: imagenet/random
inputs: imagenet/classes/zebra
target: zebra
n_sets: 30
store_dir: runs/store  # several GB, and yours to delete
