images_needed:
  wrong:
    - return 2 * disagree / gain**2  # the 2 is not squared
    - return disagree / gain**2  # one standard error
    - return (2 * disagree / gain) ** 2  # the variance is taken for the standard deviation
  right:
    - return (np.sqrt(disagree) / (gain / 2)) ** 2
  harmless: [absolute value]
cram_parameters:
  wrong:
    - return width * (3 * width + n_classes)  # the concepts' vectors are forgotten
    - return width * (3 * width + n_concepts) + n_concepts * n_classes  # the votes are taken for parameters
    - return width * (3 * width + n_concepts + n_classes) + 3 * width + n_classes  # with biases
  right:
    - return sum(a * b for a, b in [(n_concepts, width), *[(width, width)] * 3, (width, n_classes)])
  harmless: [absolute value, swap n_concepts and n_classes]
