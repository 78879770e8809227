cavs_needed:
  wrong:
    - return network * (target - 1) / slow  # takes FastCAV to be free
    - return network * target / (slow - target * fast)  # only the fast job waits for the network
    - return network * (target - 1) / (slow - fast)
    - return network / (slow - fast)  # when the saving equals the network's time
  right:
    - |
      from scipy.optimize import brentq
      return brentq(lambda n: (network + n * slow) / (network + n * fast) - target, 0, 1e9)
  harmless: [absolute value]  # the answer cannot be negative
floor:
  wrong:
    - return 0.5  # true only for sets of equal size
    - return n_examples / (n_examples + n_others)  # the larger set has the larger error
    - return n_examples**-0.5 / (n_examples**-0.5 + n_others**-0.5)  # adds lengths, not their squares
    - return np.sqrt(n_others / (n_examples + n_others))  # the cosine with the shared error
  right:
    - return n_others / (n_examples + n_others)
  harmless: [absolute value]  # the answer cannot be negative
