# Needs: conceptbook fetch imagenette
# The random photos come from only ten classes, the targets among them, which weakens the effects.
model: resnet50.a1_in1k
target: golf ball
other_targets: [church]
class_images:
  tench: imagenette/val/n01440764
  English springer: imagenette/val/n02102040
  church: imagenette/val/n03028079
  garbage truck: imagenette/val/n03417042
  golf ball: imagenette/val/n03445777
  parachute: imagenette/val/n03888257
  zebra: imagenet/classes/zebra  # read only if chosen as a target; needs your own copy of ImageNet
random: imagenette/train
n_discovery: 40
resolutions: [15, 50, 80]
n_clusters: 25
n_sets: 20
set_size: 20
n_removed: 5
n_painted: 20
store_dir: runs/store  # several GB, and yours to delete
