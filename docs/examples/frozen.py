"""Shows `fit_head`."""

import helpers
from helpers import medical

cohort = medical.load_cohort("phantoms", n_patients=40)
findings = ["Cardiomegaly", "Effusion"]
network = helpers.load_model("resnet18.a1_in1k", n_classes=len(findings), class_names=findings)

logits = medical.fit_head(network, cohort, findings)  # only the last layer changes
print(medical.auroc(logits, cohort.labels[findings]))  # each image is scored by a head that never saw its patient
