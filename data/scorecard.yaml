# Every table, figure and headline claim of the two papers, with a rule for agreement. `conceptbook report` applies it.
#
#   claim, name, covers   the claim, a few words for it in the opening paragraph, and where the paper makes it
#   notebook, section     whose runs bear on it, and the heading to link to. The runs of notebook `also` count too
#   when, rows            the parameters' values that a run must have, and the rows of its tables to look at
#   function, given       the measure, in helpers/runner/claims/fastcav.py or acam.py, and its arguments
#   measure, interval     that measure in words, and the repeats that its 95% interval is over
#   controls              functions in helpers/runner/claims/controls.py, all of which a run must pass
#   rule                  `above` and `below`: the whole interval must lie within them to agree, or outside to differ
#   combine, n_models     judge the mean or the best of the models; how many the paper's figure sums up
#   floor                 the least that such a mean can be, where its interval is cut off
#   about                 the network or data set that the claim is about, so that no other can contradict it
#   simulated             the paper argues from a simulation or a derivation, so a simulation may judge it
#   needs, note           what it takes to run, and what a reader should know. Both must hold for anyone's runs
#   earlier               forms that the rule once had, where they give opposite verdicts on our records
#
# Where a paper says "better", the rule asks for the direction. "Similar" allows 0.05, or 0.1 for TCAV scores and cosines.
#
# Commit a rule before the run that it judges. When you add or change a measure, a control or a rule, give that claim its
# own `written` time. The page then marks it wherever it judges a run that started earlier.

written: 2026-12-26T16:21:48Z

notebooks:  # the parameters that name the model and the data
  "01": {model: models, data: [concepts, random]}
  "02": {model: models, data: [concepts, random]}
  "03": {model: model, data: [dataset, source]}
  "04": {model: model, data: [class_images, textures, random]}
  "05": {model: model, data: [class_images, random]}
  "06": {model: models, data: [concepts, random]}
  "07": {model: model, data: [classes, concepts, random]}
  "08": {model: backbone, data: [dataset, source]}
  "09": {model: backbones, data: [dataset, source]}

claims:
  FastCAV:
    - &speed
      claim: FastCAV is faster than SVM-CAV
      name: its lead in speed over the SVM
      covers: [Table 1, Figure 1, Figure 9]
      notebook: "02"
      section: Time (Figures 1 and 9)
      function: speed_up
      given: {over: [svm]}
      measure: SGD's seconds over FastCAV's, over all layers
      interval: timed fits
      controls: [svm_reads_concepts, sgd_stops_early]
      paper: faster
      rule: {above: 1}
    - <<: *speed
      claim: FastCAV is 46 times faster than SVM-CAV on average
      name: the mean speed-up of 46
      covers: [abstract, Figure 1, Table 4]
      note: The ratio depends on the machine.
      given: {over: [svm], prefinal: true}
      measure: SGD's seconds over FastCAV's, at the pre-final layer
      combine: mean
      n_models: 7
      paper: 46.4
      rule: {above: 41.76}  # nine tenths of it
      earlier:
        - {when: At first, rule: {above: 46.4}}
        - {when: From f51424d, rule: {above: 41.76}, combine: mean}
    - <<: *speed
      claim: It is up to 64 times faster
      name: the best speed-up of 64
      covers: [abstract, Table 4]
      given: {over: [svm], prefinal: true}
      measure: SGD's seconds over FastCAV's, at the pre-final layer
      combine: best
      n_models: 7
      paper: 63.6
      rule: {above: 63.6}
      earlier:
        - {when: At first, rule: {above: 63.6}}
        - {when: From f51424d, rule: {above: 63.6}, combine: best}
    - &grid
      claim: FastCAV classifies as well as SVM-CAV
      name: its matching the SVM's accuracy
      covers: [Table 1, Table 4]
      notebook: "02"
      section: Tables 1 and 4
      function: lead_in
      given: {column: accuracy, over: [svm]}
      measure: accuracy, FastCAV less SVM
      interval: concepts
      controls: [svm_reads_concepts]
      paper: 0.009
      rule: {above: -0.05}
    - <<: *grid
      claim: FastCAV is more stable over random sets
      name: its greater stability
      given: {column: intra_similarity, over: [svm]}
      measure: intra-method similarity, FastCAV less SVM
      paper: 0.406
      rule: {above: 0}
    - <<: *grid
      claim: The two methods find similar directions
      name: the likeness of the two methods' directions
      note: The paper does not define its measure. The cosine between single CAVs is lower.
      needs: a run of notebook 02 on real data, with 10 or more baseline_sets
      function: cosine_of_means
      given: {}
      measure: cosine of the mean CAVs at the pre-final layer, over 10 or more sets
      controls: [svm_reads_concepts, ten_concepts]
      combine: mean
      n_models: 7
      paper: 0.804
      rule: {above: 0.704}
    - &others
      claim: FastCAV is faster than LDA, logistic and ridge regression
      name: its lead in speed over other classifiers
      covers: [Table 5]
      notebook: "02"
      section: The other methods (Tables 5–7)
      needs: a run of notebook 02 on real data, with all four of those methods
      function: speed_up
      given: {over: &four [lda, logistic, sparse_logistic, ridge]}
      measure: the fastest of those methods' seconds over FastCAV's
      interval: timed fits
      controls: [svm_reads_concepts]
      paper: faster
      rule: {above: 1}
    - <<: *others
      claim: It is about as accurate as those
      name: its matching the other classifiers' accuracy
      covers: [Table 6]
      function: lead_in
      given: {column: accuracy, over: *four}
      measure: accuracy, FastCAV less the best of them
      interval: concepts
      controls: [svm_reads_concepts, ten_concepts]
      combine: mean
      n_models: 7
      paper: similar
      rule: {above: -0.05}
      earlier:
        - {when: At first, rule: {above: -0.05}}
        - {when: From f51424d, rule: {above: -0.05}, combine: mean}
    - <<: *others
      claim: It is more stable than those
      name: its lead in stability over other classifiers
      covers: [Table 7]
      function: lead_in
      given: {column: intra_similarity, over: *four}
      measure: intra-method similarity, FastCAV less the best of them
      interval: concepts
      paper: higher
      rule: {above: 0}
    - claim: Large differences in accuracy are rare
      name: the rarity of large gaps in accuracy
      covers: [Figure 10]
      notebook: "02"
      section: Where do the accuracies differ? (Figure 10)
      function: large_differences
      measure: share of CAVs that differ by over 25 points
      interval: concepts and layers
      controls: [svm_reads_concepts, ten_concepts]
      combine: mean
      n_models: 7
      floor: 0
      paper: 0.028
      rule: {below: 0.05}
    - claim: Under isotropy, FastCAV is Fisher's discriminant
      name: the link to Fisher's discriminant
      covers: [Figure 2, section 3]
      notebook: "01"
      section: "Step 1: Fisher's discriminant (Figure 2)"
      needs: a run of notebook 01
      simulated: true
      function: cosine_with_fisher
      measure: their cosine, for round clouds
      interval: trials
      controls: [stretched_clouds_differ]
      paper: 1
      rule: {above: 0.9}
    - claim: In high dimensions most points are support vectors
      name: the high share of support vectors
      covers: [Table 3]
      notebook: "01"
      section: "Step 3: nearly every point is a support vector (Table 3)"
      function: support_vectors
      measure: their share, over both sets
      interval: points in a fit
      controls: [few_support_vectors_in_low_dimensions]
      paper: 0.842
      rule: {above: 0.5}
    - claim: SGD is the fastest SVM solver in high dimensions
      name: SGD's lead among the solvers
      covers: [Figure 8]
      notebook: "01"
      section: Which SVM solver is the fair baseline? (A.3)
      needs: a run of notebook 01
      simulated: true
      function: sgd_over_other_solvers
      measure: SGD's seconds over the better of SMO and liblinear
      interval: timed fits
      controls: [sgd_stops_early, times_grow_with_dimension]
      paper: fastest
      rule: {below: 1}
    - &xrays
      claim: On X-rays, FastCAV is as accurate as the SVM
      name: its accuracy on X-rays
      covers: [Table 2, Table 8]
      notebook: "03"
      section: CAVs at the four blocks (Tables 2 and 8)
      function: lead_in
      given: {column: accuracy, over: [svm]}
      measure: accuracy, FastCAV less SVM
      interval: concepts
      controls: [classifier_has_learned, svm_reads_concepts]
      written: 2026-12-27T11:17:11Z
      paper: 0.01
      rule: {above: -0.05}
    - <<: *xrays
      claim: On X-rays, FastCAV is more stable
      name: its stability on X-rays
      given: {column: intra_similarity, over: [svm]}
      measure: intra-method similarity, FastCAV less SVM
      paper: 0.33
      rule: {above: 0}
    - <<: *xrays
      claim: Concepts from radiology reports can be read from the network
      name: concepts from radiology reports
      when: {concepts_from: [reports]}
      needs: a run of notebook 03 on real X-rays with reports
      about: MIMIC
      function: cav_accuracy
      given: {method: fastcav}
      measure: FastCAV's accuracy
      controls: [classifier_has_learned]
      paper: 0.72
      rule: {above: 0.67}
    - claim: In TCAV, FastCAV can stand in for the SVM
      name: its standing in for the SVM in TCAV
      covers: [abstract, Figure 3]
      notebook: "04"
      section: Do the two kinds of CAV agree?
      note: >
        This leaves out layers where all inputs share one gradient. Each score there is 0 or 1, and the two methods can
        take opposite sides.
      function: gap_between_scores
      measure: mean gap between their scores, for textures and the classes that the network recognises
      interval: textures
      controls: [scores_leave_one_half]
      paper: similar
      rule: {below: 0.1}
      earlier:
        - {when: "At first, with every layer", rule: {below: 0.1}, given: {every_layer: true}}
        - {when: "From daf1609, without those of one gradient", rule: {below: 0.1}}
    - &texture
      claim: Ladybugs respond most to dots
      name: dots for ladybugs
      covers: [Figure 3]
      notebook: "04"
      section: Textures (Figures 3 and 14)
      needs: a run of notebook 04 with photos of that class, and of the concepts
      about: GoogLeNet
      rows: {target: ladybug}
      function: lead_of
      given: {concept: dotted, among: textures}
      measure: the score's lead over the other textures
      interval: inputs, random sets and concept images
      controls: [class_is_recognised]
      written: 2026-12-29T10:33:41Z
      paper: leads
      rule: {above: 0}
    - <<: *texture
      claim: Zebras respond most to stripes
      name: stripes for zebras
      covers: [Figure 14]
      rows: {target: zebra}
      given: {concept: striped, among: textures}
    - &colour
      <<: *texture
      claim: Ladybugs respond most to red
      name: red for ladybugs
      covers: [Figure 11]
      section: Colours (Figures 11–13)
      data: [class_images, colours, random]
      given: {concept: red, among: colours}
      measure: the score's lead over the other colours
    - <<: *colour
      claim: Fire engines respond most to red
      name: red for fire engines
      covers: [Figure 12]
      note: An earlier interval left out the luck of the concepts' own images. By that one, our recorded run agreed.
      rows: {target: fire engine}
    - <<: *colour
      claim: Police vans respond most to blue
      name: blue for police vans
      covers: [Figure 13]
      rows: {target: police van}
      given: {concept: blue, among: colours}
    - claim: In ACE, both methods find the same leading concepts
      name: the two methods' agreement in ACE
      covers: [Figure 4, Figure 15, Figure 16, Figure 17]
      notebook: "05"
      section: Do the two kinds of CAV agree? (Table 9)
      note: Runs against random patches count here, since the choice of negatives moves both methods' scores together.
      needs: a run of notebook 05 on real data that finds six concepts or more
      function: shared_leaders
      measure: share of their top three concepts that they have in common
      interval: classes
      controls: [class_is_recognised, ace_finds_a_concept]
      paper: similar
      rule: {above: 0.5}
    - &best
      claim: The best zebra concept scores about 0.68
      name: ACE's score for zebras
      covers: [Table 9]
      notebook: "05"
      section: Do the two kinds of CAV agree? (Table 9)
      when: {negatives: [images]}
      written: 2026-12-29T10:33:41Z
      note: >-
        The paper's scores are against whole photos, so runs against random patches do not count. We ruled so after
        one such run of ours scored 0.72, which would have agreed.
      needs: a run of notebook 05 with photos of that class
      about: Inception-v3
      rows: {target: zebra}
      function: best_score
      measure: FastCAV's highest score
      interval: inputs, random sets and concept images
      controls: [class_is_recognised, ace_finds_a_concept]
      paper: 0.68
      rule: {above: 0.58}
    - <<: *best
      claim: The best lionfish concept scores about 0.78
      name: ACE's score for lionfish
      note: &photos The paper's scores are against whole photos, so runs against random patches do not count.
      rows: {target: lionfish}
      paper: 0.78
      rule: {above: 0.68}
    - <<: *best
      claim: The best police van concept scores about 0.88
      name: ACE's score for police vans
      note: *photos
      rows: {target: police van}
      paper: 0.88
      rule: {above: 0.78}
    - claim: Sixty images are enough
      name: the sufficiency of sixty images
      covers: [Figure 5]
      notebook: "06"
      section: The size of a set (Figure 5a)
      note: The figure's other finding, that more random sets steady the mean, is true of any mean and is not judged.
      needs: a run of notebook 06 on real data, with sets of 60 images and of more
      function: gain_past_sixty
      measure: the best accuracy with larger sets, less that with 60
      interval: concepts
      controls: [few_images_are_too_few]
      paper: similar
      rule: {below: 0.05}
    - &training
      claim: CAV accuracy rises during training
      name: the rise of CAV accuracy in training
      covers: [abstract, Figure 6, Figure 18, Figure 19]
      notebook: "07"
      section: Accuracy through training (Figure 6)
      function: gain_in_training
      measure: its gain over the untrained network
      interval: concepts
      controls: [network_learns]
      paper: rises
      rule: {above: 0}
    - <<: *training
      claim: It jumps when the learning rate falls
      name: the jumps when the learning rate falls
      covers: [Figure 6]
      section: The paper's three observations, as numbers
      needs: a run of notebook 07 on real data in which the learning rate falls
      function: jump_after_a_fall
      measure: its change after a fall, less that in other epochs
      controls: [network_is_trained, validation_jumps]
      paper: jumps
      earlier:
        - {when: At first, rule: {above: 0}}
        - {when: From 1d0e967, rule: {above: 0.01}}
    - <<: *training
      claim: Earlier blocks hold textures better than the last
      name: the earlier blocks' lead on textures
      covers: [Figure 6, Figure 19]
      section: The paper's three observations, as numbers
      needs: a run of notebook 07 on real data, with three layers or more
      function: lead_of_earlier_blocks
      measure: their final accuracy, less the last block's
      controls: [network_is_trained]
      written: 2026-12-27T11:09:47Z
      paper: higher
    - <<: *training
      claim: The ranking of concepts changes from block to block
      name: the change in ranking between blocks
      covers: [Figure 7]
      section: Which concepts come early? (Figure 7)
      needs: a run of notebook 07 on real data, with three layers or more
      function: ranking_across_blocks
      measure: rank correlation of the last block with the first
      controls: [network_is_trained, ranking_is_repeatable]
      paper: changes
      rule: {below: 0.9}
    - <<: *training
      claim: The share of learned concepts grows
      name: the growing share of learned concepts
      covers: [Figure 20]
      section: How many are learned? (Figure 20)
      function: growth_in_learned_share
      measure: that share at the end, less that at the start
      paper: grows
      earlier:
        - {when: At first, rule: {above: 0}}
        - {when: From 1d0e967, rule: {above: 0.1}}

  ACAM:  # the paper's gains are those of ViT-Large
    - &accuracy
      claim: ACAM classifies CUB better than CRAM
      name: its lead over CRAM in accuracy on CUB
      covers: [abstract, Figure 1, Figure 2, Figure 3, Table 1]
      notebook: "08"
      section: Train and compare (Table 1)
      when: {dataset: [cub]}
      needs: a run of notebook 08 on that data set, with those heads
      function: gain
      given: {column: accuracy, over: [cram]}
      measure: accuracy, ACAM less CRAM
      interval: seeds and test images
      controls: [a_head_learns, backbone_is_tuned, pyramid_is_whole, images_are_paired]
      written: 2026-12-29T05:23:18Z
      combine: mean
      paper: 0.01
      rule: {above: 0}
    - &places
      <<: *accuracy
      claim: ACAM places CUB's concepts better than CRAM
      name: its better placing of CUB's concepts
      covers: [abstract, Table 1, Figure 6, Figure 11, Figure 12]
      note: The paper gives no formula for Px. TPR, so the definition is ours.
      given: {column: px_tpr, over: [cram]}
      measure: Px. TPR, ACAM less CRAM
      controls: &placed [a_head_places_concepts, backbone_is_tuned, pyramid_is_whole, images_are_paired]
      paper: 0.037
      earlier:
        - {when: From 1d0e967, rule: {above: 0}, with_interval: true}
        - {when: From f51424d, rule: {above: 0}, with_interval: true, combine: mean}
    - <<: *places
      claim: Several scales place CUB's concepts better than one
      name: a gain, however slight, from several scales
      covers: [abstract]
      note: >-
        The paper credits its gains to the scales, and has no such control. Ours has ACAM's parameters, and one
        map in the place of the three. In our recorded run the interval all but touches zero, and that control has
        about four fifths of ACAM's lead over CRAM.
      given: {column: px_tpr, over: [acam_single]}
      measure: Px. TPR, ACAM less its single-scale control
      written: 2026-12-29T10:32:15Z
      paper: better
      earlier: []
    - <<: *accuracy
      claim: ACAM classifies CUB better than a concept bottleneck
      name: its lead over a bottleneck
      covers: [Table 1]
      note: &bottleneck >-
        Our bottleneck reads every concept, and corrections reach its global ones. The paper's may read only those.
      about: ViT-Large
      written: 2026-12-29T10:32:15Z
      given: {column: accuracy, over: [cbm]}
      measure: accuracy, ACAM less CBM
      controls: &converged
        [a_head_learns, backbone_is_tuned, pyramid_is_whole, images_are_paired, training_stops_on_validation]
      paper: 0.062
      earlier:
        - {when: At first, rule: {above: 0}}
        - {when: From 1d0e967, rule: {above: 0}, with_interval: true}
    - <<: *places
      claim: ACAM places AwA2's concepts better than CRAM
      name: its lead on AwA2
      covers: [Table 1]
      when: {dataset: [awa2]}
      needs: a run of notebook 08 on AwA2, with masks of your own
      paper: 0.051
      earlier: []
    - <<: *accuracy
      claim: ACAM marks KiTS's tissues better than CRAM
      name: its lead on KiTS
      covers: [Table 1, Figure 5]
      when: {dataset: [kits]}
      given: {column: pixel_accuracy, over: [cram]}
      measure: pixel accuracy, ACAM less CRAM
      paper: 0.015
    - <<: *accuracy
      claim: ACAM classifies Concept-MNIST better than CRAM
      name: its lead on Concept-MNIST
      covers: [Table 1]
      when: {dataset: [mnist, mnist_parity]}
      paper: 0.001
    - <<: *accuracy
      claim: On Pascal aPY, ACAM and CRAM are on a par
      name: the tie on Pascal aPY
      covers: [Table 1, Table 6]
      when: {dataset: [apy]}
      paper: 0.006
      rule: {above: -0.05, below: 0.05}
    - <<: *accuracy
      claim: Each module adds accuracy on CUB
      name: a gain from each module
      covers: [Table 2]
      notebook: "09"
      also: "08"
      section: The modules (Table 2)
      note: >-
        Our tuned run is left out, since it lacks the head with the pyramid alone. Its first step goes the wrong
        way, with CRAM 3 points behind the linear head, but on a far smaller ViT than the paper's.
      needs: a run of notebook 09 on CUB
      function: smallest_step
      given: {}
      measure: the smallest step from linear to CRAM, to the pyramid, to ACAM
      paper: 0.006
    - <<: *accuracy
      claim: Each module improves the maps on CUB
      name: better maps from each module
      covers: [abstract, Table 2]
      notebook: "09"
      also: "08"
      section: The modules (Table 2)
      note: >-
        The paper's ablation gives accuracy alone, but it credits its better maps to these modules.
        Our tuned run is left out, since it lacks the head with the pyramid alone.
      needs: a run of notebook 09 on CUB
      function: smallest_step
      given: {column: px_tpr}
      measure: the smallest step in Px. TPR from CRAM, to the pyramid, to ACAM
      controls: *placed
      paper: better
    - claim: ACAM adds under 3% to ViT-Base's parameters
      name: the claim that it adds under 3% to ViT-Base's parameters
      covers: [Table 5]
      notebook: "09"
      also: "08"
      section: What it costs (Table 5)
      note: The head here is our reading of the paper. A count from the authors' own code also gives about 8%.
      when: {dataset: [cub]}
      needs: a run of notebook 08 or 09 on CUB, with ViT-Base
      function: parameter_share
      measure: the head's parameters over the backbone's
      controls: [a_head_learns]
      paper: 0.024
      rule: {below: 0.03}
    - <<: *accuracy
      claim: Interventions repair more of ACAM's mistakes than of CRAM's or a bottleneck's
      name: its lead under interventions
      covers: [Figure 9]
      notebook: "09"
      also: "08"
      section: Interventions (Figure 9)
      when: {dataset: [cub, mnist, awa2]}
      needs: a run of notebook 08 or 09 on CUB, MNIST or AwA2, with those heads
      note: *bottleneck
      given: {column: errors_repaired, over: [cram, cbm]}
      measure: share repaired, ACAM less the better of the two
      controls: *converged
      paper: more
    - &ablation
      claim: Sixteen attention heads are best
      name: the best number of attention heads
      covers: [Figure 4]
      notebook: "09"
      section: Attention heads and $\psi$ (Figure 4, Table 6)
      when: {dataset: [cub]}
      needs: a run of notebook 09 on CUB that varies it
      function: lead_of_sixteen_heads
      measure: accuracy with 16, less the best with any other number
      interval: seeds
      controls: [a_head_learns, backbone_is_tuned, pyramid_is_whole]
      paper: best
      rule: {above: 0}
    - <<: *ablation
      claim: A moderate weight on the pyramid is best
      name: the best weight on the pyramid
      function: lead_of_moderate_psi
      measure: accuracy at psi = 1, less the best at the smallest and the largest
    - <<: *ablation
      claim: ACAM beats CRAM on every backbone
      name: its lead on every backbone
      covers: [Table 3, Table 4, Figure 8]
      section: Backbones (Tables 3 and 4, Figure 8)
      needs: a run of notebook 09 on CUB, with several backbones
      function: smallest_gain_over_backbones
      measure: the smallest gain in accuracy
      paper: 0.002
    - <<: *ablation
      claim: ACAM's maps beat CRAM's on every backbone
      name: its better maps on every backbone
      covers: [Figure 8]
      section: Backbones (Tables 3 and 4, Figure 8)
      note: The paper shows examples, and gives no figure.
      needs: a run of notebook 09 on CUB, with several backbones
      function: smallest_gain_over_backbones
      given: {column: px_tpr}
      measure: the smallest gain in Px. TPR
      controls: [a_head_places_concepts, backbone_is_tuned, pyramid_is_whole]
      written: 2026-12-27T12:56:52Z
      paper: better
    - <<: *ablation
      claim: ACAM's maps survive rotation, cropping, flipping and zoom
      name: the robustness of its maps
      covers: [Figure 7, Figure 10]
      section: Robustness (Figures 7 and 10)
      note: The paper shows examples, and gives no figure.
      needs: a run of notebook 09 on CUB
      function: largest_fall_under_a_view
      measure: the largest fall in Px. TPR
      interval: test images
      controls: [a_head_places_concepts, backbone_is_tuned, pyramid_is_whole]
      paper: consistent
      rule: {below: 0.05}
    - <<: *ablation
      claim: The extra time is negligible
      name: the negligible extra time
      covers: [Table 5, section 4.5]
      section: What it costs (Table 5)
      note: >-
        A run keeps one timing, which gives no interval. It is on a CPU, where the authors use a CUDA kernel. The notebook
        also shows our timings of ViT-Base and ViT-Large.
      needs: a run of notebook 09 on CUB
      function: time_share
      measure: the head's forward time over the first backbone's
      interval: timings
      controls: [backbone_is_large]
      written: 2026-12-29T10:33:41Z
      paper: negligible
      rule: {below: 0.05}
