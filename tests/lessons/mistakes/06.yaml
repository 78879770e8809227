images_needed:
  harmless: [absolute value]
  wrong:
    - return noise / (signal * wanted)  # no noise in the denominator
    - return noise / signal * wanted / (1 - wanted)
    - return (noise / signal * (1 - wanted) / wanted) ** 0.5
  right:
    - return (noise / wanted - noise) / signal
cav_variance:
  harmless: [absolute value]
  wrong:
    - |  # one pooled mean
      error = (concept_noise + random_noise) / (n_concept + n_random)
      return error / (signal + error)
    - return (concept_noise / n_concept + random_noise / n_random) / signal
    - return concept_noise / (n_concept * signal + concept_noise)  # as if random images were free of error
  right:
    - |
      error = concept_noise / n_concept + random_noise / n_random
      return error / (signal + error)
split_half_cosine:
  harmless: [swap concept and random]
  wrong:
    - |  # both CAVs share the random images
      a, b = concept[::2].mean(0) - random.mean(0), concept[1::2].mean(0) - random.mean(0)
      return a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    - return (concept[::2].mean(0) - random[::2].mean(0)) @ (concept[1::2].mean(0) - random[1::2].mean(0))
    - |  # the concept's means alone
      a, b = concept[::2].mean(0), concept[1::2].mean(0)
      return a @ b / np.linalg.norm(a) / np.linalg.norm(b)
  right:
    - return helpers.fit_cav(concept[::2], random[::2]).vector @ helpers.fit_cav(concept[1::2], random[1::2]).vector
