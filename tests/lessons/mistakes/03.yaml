combine:
  wrong:
    - return max(mentions)  # a denial beats a doubt
    - return min(mentions)
    - return mentions[0]
    - return mentions[-1]
    - return max(mentions, key=mentions.count)  # a vote
    - return max(mentions, key=abs)  # the first that is not a denial
    - return int(np.sign(sum(mentions)))
    - return 1 if 1 in mentions else -1  # never denies
  right:
    - return 1 if 1 in mentions else -1 if -1 in mentions else 0
    - return 1 if max(mentions) == 1 else min(mentions)
measured_accuracy:
  wrong:
    - return 1 - prevalence / 2  # only for a perfect detector
    - return (sensitivity + specificity) / 2  # no random X-ray shows the concept
    - return (sensitivity + (1 - prevalence) * specificity) / 2  # forgets that a miss is marked right
    - return prevalence * sensitivity + (1 - prevalence) * specificity  # the true accuracy on random X-rays
  right:
    - return 0.5 + (1 - prevalence) * (sensitivity + specificity - 1) / 2
  harmless:
    - swap sensitivity and specificity  # the answer depends on their sum alone
    - absolute value  # it cannot be negative
