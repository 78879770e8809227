"""Shows `check`."""

import numpy as np

from helpers.notebook import check


def unit(v):  # a student's answer
    return v / np.linalg.norm(v)


cases = [np.array([3, 4]), np.array([-5, 12])]
check([unit(v) for v in cases], [[0.6, 0.8], [-0.385, 0.923]], "Divide by the length.")  # prints "Correct."
