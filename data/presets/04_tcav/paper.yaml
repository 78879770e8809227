# Needs: conceptbook fetch dtd, and ImageNet photos laid out as docs/data.md shows.
# The paper does not give the number of inputs or sets for these figures; the sets follow its section 4.1.
model: torchvision:googlenet
layers: [inception3a, inception3b, inception4a, inception4b, inception4c, inception4d, inception4e, inception5a, inception5b]
focus_layer: inception4c
target: ladybug
other_targets: [fire engine, police van, zebra]
class_images:
  ladybug: imagenet/classes/ladybug
  fire engine: imagenet/classes/fire_engine
  police van: imagenet/classes/police_van
  zebra: imagenet/classes/zebra
textures:
  polka-dotted: dtd/images/polka-dotted
  striped: dtd/images/striped
  zigzagged: dtd/images/zigzagged
colours:  # synthetic
  red: synthetic:red:120
  yellow: synthetic:yellow:120
  green: synthetic:green:120
  blue: synthetic:blue:120
random: imagenet/random
n_inputs: 50
n_sets: 30
set_size: 60
store_dir: runs/store  # tens of GB, and yours to delete
