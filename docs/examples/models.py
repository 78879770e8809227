"""Shows `load_model`, `list_layers`, `predict` and `activations`."""

import helpers

model = helpers.load_model("resnet18.a1_in1k")
zebras = "synthetic:striped_horse:4"  # or a folder of your own

print(helpers.list_layers(model).tail())

logits = helpers.predict(model, zebras)  # (4 images, 1000 classes)
print([model.card.class_names[i] for i in logits.argmax(1)])

found = helpers.activations(model, ["layer2", "layer3"], zebras, pool="mean")
assert found["layer3"].shape == (4, 256)  # one number a channel
