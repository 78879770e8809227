# Needs: conceptbook fetch dtd imagenette
model: resnet50.a1_in1k
concepts:
  striped: dtd/images/striped
  dotted: dtd/images/dotted
  zigzagged: dtd/images/zigzagged
  bubbly: dtd/images/bubbly
random: imagenette/train
inputs: imagenette/val/n03445777
target: golf ball
n_inputs: 50
store_dir: runs/store  # several GB, and yours to delete
