import runpy
import sys

import numpy as np
import torch
from captum.concept import TCAV, Concept
from sklearn.utils.estimator_checks import check_estimator

import helpers
from helpers.integrations import CaptumFastCAV, FastCAVClassifier
from tests import toys


def test_the_estimator_passes_scikit_learns_checks_and_is_fastcav():
    check_estimator(FastCAVClassifier())
    x, y = np.random.default_rng(0).normal(size=(30, 6)), np.where(np.arange(30) < 10, "yes", "no")
    cav = helpers.fit_cav(x[:10], x[10:])
    np.testing.assert_allclose(FastCAVClassifier().fit(x, y).decision_function(x), cav.score(x))


def test_the_estimator_works_without_captum(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "captum"]:
        monkeypatch.setitem(sys.modules, name, None)  # importing it now fails
    estimator = runpy.run_path(helpers.integrations.__file__)["FastCAVClassifier"]()
    assert estimator.fit([[0], [2]], ["low", "high"]).predict([[0.9], [1.1]]).tolist() == ["low", "high"]


def test_inside_captum_with_odd_ids_and_its_cache(cnn, tmp_path):
    images, inputs = {41: toys.noise(9, 1, 0.3), 7: toys.noise(14, 2, -0.3), 1003: toys.noise(11, 3)}, toys.noise(15, 4)
    concepts = [Concept(i, f"c{i}", x.split(4)) for i, x in images.items()]
    gradients = toys.naive(cnn, "two", inputs)[1]
    for _ in range(2):
        tcav = TCAV(cnn, ["two"], classifier=CaptumFastCAV(), save_path=str(tmp_path))
        for experiment in (concepts, concepts[:2]):
            ids = [concept.id for concept in experiment]
            found = tcav.interpret(inputs, [experiment], target=1)["-".join(map(str, ids))]["two"]
            for position, i in enumerate(ids):
                rest = torch.cat([images[j] for j in ids if j != i])
                vector = toys.naive(cnn, "two", images[i])[0].mean(0) - toys.naive(cnn, "two", rest)[0].mean(0)
                derivatives = gradients @ vector / np.linalg.norm(vector)
                np.testing.assert_allclose(found["sign_count"][position], (derivatives > 0).mean(), atol=1e-6)
                np.testing.assert_allclose(found["magnitude"][position], derivatives.mean(), atol=1e-6)
