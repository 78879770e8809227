# Figures 11, 12 and 14 on real colours. Blue has 16 images, which sets the size of every set.
# With 59 inputs and 30 random sets, a lead in score of about 0.25 can be told from none.
model: resnet50.a1_in1k
focus_layer: layer3
target: zebra
other_targets: [ladybug, fire engine]
class_images:
  zebra: imagenet/classes/zebra
  ladybug: photos/ladybug
  fire engine: photos/fire_engine
textures:
  striped: dtd/images/striped
  dotted: dtd/images/dotted
  zigzagged: dtd/images/zigzagged
  bubbly: dtd/images/bubbly
colours:
  red: colours/red
  yellow: colours/yellow
  green: colours/green
  blue: colours/blue
random: imagenet/random
set_size: 12
n_inputs: 59
n_sets: 30
n_fakes: 12
