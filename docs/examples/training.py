"""Shows `train`, `Recipe`, `Labelled` and `ConceptTracker`."""

from torchvision import transforms

import helpers

prepare = transforms.Compose([transforms.Resize(64), transforms.ToTensor()])
model = helpers.load_model("resnet10t", pretrained=False, n_classes=2, preprocess=prepare)
classes = {"dalmatian": "synthetic:spotted_horse:16", "zebra": "synthetic:striped_horse:16"}
data = helpers.data.Labelled.from_classes(classes, prepare)

concepts = {"striped": "synthetic:striped:20"}
tracker = helpers.ConceptTracker(model, "layer2", concepts, "synthetic:random:40", n_sets=3, set_size=10)

history = helpers.train(model, data, helpers.Recipe(epochs=2, batch_size=8), after_epoch=tracker.record)
print(history)
print(tracker.history)  # how well the layer tells stripes from random images, before training and after each epoch
