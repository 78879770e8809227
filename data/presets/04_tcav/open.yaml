# Needs: conceptbook fetch dtd imagenette
# The random photos come from only ten classes, the targets among them, which weakens the effects.
model: resnet50.a1_in1k
target: golf ball
other_targets: [parachute]
class_images:
  tench: imagenette/val/n01440764
  English springer: imagenette/val/n02102040
  cassette player: imagenette/val/n02979186
  chain saw: imagenette/val/n03000684
  church: imagenette/val/n03028079
  French horn: imagenette/val/n03394916
  garbage truck: imagenette/val/n03417042
  gas pump: imagenette/val/n03425413
  golf ball: imagenette/val/n03445777
  parachute: imagenette/val/n03888257
  # These are read only if chosen as a target, and need your own copy of ImageNet.
  zebra: imagenet/classes/zebra
  crossword puzzle: imagenet/classes/crossword_puzzle
  ladybug: imagenet/classes/ladybug
  police van: imagenet/classes/police_van
textures:
  striped: dtd/images/striped
  dotted: dtd/images/dotted
  zigzagged: dtd/images/zigzagged
  bubbly: dtd/images/bubbly
colours:  # synthetic
  red: synthetic:red:90
  yellow: synthetic:yellow:90
  green: synthetic:green:90
  blue: synthetic:blue:90
random: imagenette/train
n_inputs: 50
n_sets: 20
set_size: 60
store_dir: runs/store  # several GB, and yours to delete
