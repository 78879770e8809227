# Needs ImageNet photos laid out as docs/data.md shows. The settings are those of Ghorbani et al.'s code.
model: inception_v3.tv_in1k
layer: Mixed_7a
target: lionfish
other_targets: [zebra, police van]
class_images:
  lionfish: imagenet/classes/lionfish
  zebra: imagenet/classes/zebra
  police van: imagenet/classes/police_van
random: imagenet/random
n_discovery: 40
resolutions: [15, 50, 80]
n_clusters: 25
n_sets: 20
set_size: 20
n_removed: 10
n_orders: 10
n_painted: 40
store_dir: runs/store  # several GB, and yours to delete
