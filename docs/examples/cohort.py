"""Shows `load_cohort`, `Cohort` and `auroc`."""

import numpy as np

from helpers import medical

cohort: medical.Cohort = medical.load_cohort("phantoms", n_patients=60)
print(cohort.table.head(), cohort.labels.mean())

guesses = np.random.default_rng(0).normal(size=cohort.labels.shape)  # in place of a classifier's logits
print(medical.auroc(guesses, cohort.labels, cohort.table.patient))  # chance is 0.5
