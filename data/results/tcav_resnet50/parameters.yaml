model: resnet50.a1_in1k
focus_layer: layer3
target: zebra
other_targets: [crossword puzzle, ladybug, police van]
class_images:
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
  red: synthetic:red:70
  yellow: synthetic:yellow:70
  green: synthetic:green:70
  blue: synthetic:blue:70
random: imagenet/random
set_size: 60
n_inputs: 40
n_sets: 10
n_fakes: 12
