"""Shows `check`."""

import numpy as np

from helpers.notebook import check


def unit(v):  # a student's answer
    return v / np.linalg.norm(v)


cases = [np.array([3, 4]), np.array([-5, 12])]
expected = [[0.6, 0.8], [-0.385, 0.923]]

# With `lambda`, an answer that raises an error gets the hint too.
check(lambda: [unit(v) for v in cases], expected, "Divide by the length.")  # prints "Correct."
