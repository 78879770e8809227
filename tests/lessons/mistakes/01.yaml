separation:
  wrong:
    - return direction @ shift / (direction @ covariance @ direction)  # the variance, not its root
    - return direction @ shift / np.linalg.norm(direction)  # no spread
    - return direction @ shift / np.sqrt(direction**2 @ np.diag(covariance))  # no correlations
    - return abs(direction @ shift) / np.sqrt(direction @ covariance @ direction)
    - return np.sqrt(shift @ np.linalg.solve(covariance, shift))  # the best direction's
  right:
    - return np.sum(direction * shift) / np.linalg.norm(np.linalg.cholesky(covariance).T @ direction)
recovered:
  wrong:
    - |  # forgets the random images' share
      v = signal + in_concept * camera
      return v @ signal / np.linalg.norm(v) / np.linalg.norm(signal)
    - |  # takes the two vectors to be at right angles
      return np.linalg.norm(signal) / np.hypot(np.linalg.norm(signal), (in_concept - in_random) * np.linalg.norm(camera))
    - |  # scales only the CAV
      v = signal + (in_concept - in_random) * camera
      return v @ signal / np.linalg.norm(v)
    - |  # loses the sign of the difference
      v = signal + abs(in_concept - in_random) * camera
      return v @ signal / np.linalg.norm(v) / np.linalg.norm(signal)
  right:
    - |
      concept, other = signal + in_concept * camera, in_random * camera
      cav = helpers.fit_cav(np.stack([concept, concept]), np.stack([other, other]))
      return float(cav.vector.numpy() @ signal) / np.sqrt(np.sum(signal**2))
