# One training, with three kinds of concept. Yellow has 23 images, which sets the size of every set.
# The earlier run's intervals suggest that this can tell a gain or a gap between blocks of about 0.03 from none,
# and a jump of about 0.003. A network under 70% on validation decides neither the jump nor the gap.
model: resnet10t
class_images: imagenette/train
validation: imagenette/val
concepts:
  banded: dtd/images/banded
  blotchy: dtd/images/blotchy
  braided: dtd/images/braided
  bubbly: dtd/images/bubbly
  bumpy: dtd/images/bumpy
  chequered: dtd/images/chequered
  cobwebbed: dtd/images/cobwebbed
  cracked: dtd/images/cracked
  crosshatched: dtd/images/crosshatched
  crystalline: dtd/images/crystalline
  dotted: dtd/images/dotted
  striped: dtd/images/striped
  zigzagged: dtd/images/zigzagged
  red: colours/red
  purple: colours/purple
  orange: colours/orange
  green: colours/green
  yellow: colours/yellow
  banana: photos/banana
  dalmatian: photos/dalmatian
  fire engine: photos/fire_engine
  ladybug: photos/ladybug
  leopard: photos/leopard
  lion: photos/lion
  police car: photos/police_car
  strawberry: photos/strawberry
random: imagenet/random
n_random: 400
n_sets: 30
set_size: 18
resize: 90
image_size: 72
epochs: 36
step_epochs: 15
batch_size: 32
learning_rate: 0.025
weight_decay: 0.003  # thirty times the paper's, since a training with so few steps would otherwise feel none
