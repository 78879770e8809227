held_out_accuracy:
  harmless: [absolute value]
  wrong:
    - |  # the boundary through the origin
      v = concept.mean(0) - random.mean(0)
      return ((new_concept @ v > 0).mean() + (new_random @ v < 0).mean()) / 2
    - |  # plain accuracy, in which the larger set counts for more
      v, middle = concept.mean(0) - random.mean(0), (concept.mean(0) + random.mean(0)) / 2
      return np.concatenate([(new_concept - middle) @ v > 0, (new_random - middle) @ v < 0]).mean()
    - |  # the mean of all the images, which is not halfway
      v, middle = concept.mean(0) - random.mean(0), np.concatenate([concept, random]).mean(0)
      return (((new_concept - middle) @ v > 0).mean() + ((new_random - middle) @ v < 0).mean()) / 2
    - |  # tested on the images that fitted it
      v, middle = concept.mean(0) - random.mean(0), (concept.mean(0) + random.mean(0)) / 2
      return (((concept - middle) @ v > 0).mean() + ((random - middle) @ v < 0).mean()) / 2
  right:
    - |
      from sklearn.metrics import balanced_accuracy_score
      from sklearn.neighbors import NearestCentroid
      fitted = NearestCentroid().fit(np.vstack([concept, random]), [1] * len(concept) + [0] * len(random))
      called = fitted.predict(np.vstack([new_concept, new_random]))
      return balanced_accuracy_score([1] * len(new_concept) + [0] * len(new_random), called)
t_statistics:
  wrong:
    - return (scores.mean(1) - 0.5) / scores.std(1, ddof=1)
    - return scores.mean(1) / stats.sem(scores, axis=1)
    - return (scores.mean(1) - 0.5) / scores.std(1, ddof=1) * len(scores) ** 0.5
    - return abs(scores.mean(1) - 0.5) / stats.sem(scores, axis=1)
    - return (scores.mean(1) - 0.5) / stats.sem(scores, axis=1, ddof=0)
  right:
    - return [(row.mean() - 0.5) / stats.sem(row) for row in scores]
