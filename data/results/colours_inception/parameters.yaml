# Figures 11 and 12, with Inception-v3 standing in for GoogLeNet. Blue has 16 images, which sets the size of every set.
model: inception_v3.tv_in1k
layers: [Mixed_5b, Mixed_5c, Mixed_5d, Mixed_6a, Mixed_6b, Mixed_6c, Mixed_6d, Mixed_6e, Mixed_7a, Mixed_7b]
focus_layer: Mixed_6c
target: fire engine
other_targets: [ladybug]
class_images:
  fire engine: photos/fire_engine
  ladybug: photos/ladybug
textures:
  striped: dtd/images/striped
colours:
  red: colours/red
  yellow: colours/yellow
  green: colours/green
  blue: colours/blue
random: imagenet/random
set_size: 12
n_inputs: 60
n_sets: 30
n_fakes: 12
seed: 1
