# Every table, figure and headline claim of the two papers, in their order, with a rule for agreement.
# `conceptbook report` applies it.
#
#   claim, covers         the claim, and where the paper makes it
#   notebook, section     whose runs bear on it, and the heading of its recorded run. Notebook `also` counts too,
#                         and so does the recorded `benchmark`
#   when, rows            the parameters' values that a run must have, and the rows of its tables to look at
#   function, given       the measure, in helpers/scorecard/measures.py, and its arguments
#   quantity, measure     that measure in a few words, and in full
#   interval              the repeats that its 95% interval is over
#   controls              functions in helpers/scorecard/controls.py, all of which a run must pass
#   paper                 the paper's figure, or its word
#   rule                  `above` and `below`: the whole interval must lie within them to agree, or outside to differ
#   combine, n_models     judge the mean or the best of the models; how many the paper's figure sums up
#   floor, ceiling        the least and the most that such a mean can be, where its interval is cut off
#   about                 the network or data set that the claim is about, so that no other can contradict it
#   designed_on           recorded runs whose images had been seen, in an earlier run, when the rule was written
#   simulated             the paper argues from a simulation or a derivation, so a simulation may judge it
#   needs, note           what it takes to run, and what a reader should know. Both must hold for anyone's runs
#   model, data           the notebook's parameters that name the model and the data
#   networks              parts of the names of the paper's own networks
#   whole_data            what the tables show when a run had all of the paper's data
#
# Where a paper says "better", the rule asks for the direction. "Similar" allows 0.05, or 0.1 for TCAV scores and cosines.
#
# Commit a rule before the run that it judges. When you add or change a measure, a control or a rule, give that claim its
# own `written` time. The page then marks it wherever it judges a run that started earlier.

written: 2026-12-26T16:21:48Z

prefaces:
  FastCAV: For Tables 1 and 3 to 7, the paper's figure sums up all its networks, and ours those that were run.
  ACAM: For Table 1, the paper's gains are those of ViT-Large. It gives Table 2 and Figure 4 for ViT-Base.

notebooks:
  "01":
    model: models
    data: [concepts, random]
    networks: [resnet50, convnext_xxlarge, regnety_1280, vit_base_patch16, vit_huge, eva_giant, eva02_large]
  "02":
    model: models
    data: [concepts, random]
    networks: [inception_v3, resnet50, convnext_xxlarge, regnety_1280, vit_base_patch16, vit_huge, eva_giant, eva02_large]
    whole_data: [{table: grid, column: concept, count: nunique, at_least: 47}]
  "03":
    model: model
    data: [dataset, source]
    networks: [densenet121]
    whole_data: [{table: auroc, column: positives, count: max, at_least: 500}]
  "04":
    model: model
    data: [class_images, textures, random]
    networks: [googlenet]
    whole_data: [{table: tcav, column: n_inputs, count: min, at_least: 50}]
  "05":
    model: model
    data: [class_images, random]
    networks: [inception_v3]
    whole_data: [{table: ace, column: n_inputs, count: min, at_least: 30}]
  "06":
    model: models
    data: [concepts, random]
    networks: [resnet50, vit_base_patch16, inception_v3]
    whole_data: [{table: sizes, column: concept, count: nunique, at_least: 47}]
  "07":
    model: model
    data: [class_images, concepts, random]
    networks: [resnet50]
    whole_data:
      - {table: history, column: concept, count: nunique, at_least: 47}
      - {table: training, column: score, count: max, at_least: 0.7}
  "08":
    model: backbone
    data: [dataset, source]
    networks: &backbones [vit_base_patch16, vit_large_patch16, deit_base, swin_base]
    whole_data: [{table: heads, column: n_test, count: min, at_least: 1900}]
  "09":
    model: backbones
    data: [dataset, source]
    networks: *backbones
    whole_data: [{table: modules, column: n_test, count: min, at_least: 1900}]

claims:
  FastCAV:
    - &speed
      claim: FastCAV is 46 times faster than SVM-CAV on average
      covers: [Figure 1, Table 4]
      notebook: "02"
      section: Speed, recorded (Tables 1 and 4, Figures 1 and 9)
      function: ratio
      given: {table: grid, by: method, of: [svm], to: [fastcav], where: prefinal}
      quantity: Speed-up
      measure: SGD's seconds over FastCAV's, at the pre-final layer
      interval: timed fits
      controls: [svm_reads_concepts, sgd_stops_early]
      note: The ratio depends on the machine. Runs with smaller sets than the paper's count too, and give lower ratios.
      combine: mean
      n_models: 7
      floor: 0
      paper: 46.4
      rule: {above: 41.76}  # nine tenths of it
    - <<: *speed
      claim: It is up to 64 times faster
      combine: best
      paper: 63.6
      rule: {above: 63.6}
    - claim: Under isotropy, FastCAV is Fisher's discriminant
      covers: [Figure 2]
      notebook: "01"
      section: Fisher's discriminant, recorded (Figure 2)
      needs: a run of notebook 01
      simulated: true
      function: mean
      given: {table: isotropy, column: cosine, where: "stretch == 1 and `Fisher with the` == 'true covariance'"}
      quantity: Cosine
      measure: their cosine, for round clouds
      interval: trials
      controls: [stretched_clouds_differ]
      paper: 1
      rule: {above: 0.9}
    - &faster
      claim: FastCAV is faster than SVM-CAV
      covers: [Table 1, Figure 9]
      notebook: "02"
      section: Speed, recorded (Tables 1 and 4, Figures 1 and 9)
      function: ratio
      given: {table: grid, by: method, of: [svm], to: [fastcav]}
      quantity: Speed-up
      measure: SGD's seconds over FastCAV's, over all layers
      interval: timed fits
      controls: [svm_reads_concepts, sgd_stops_early]
      paper: 66.9  # the mean of Table 1's seven ratios
      rule: {above: 1}
    - &grid
      claim: FastCAV classifies as well as SVM-CAV
      covers: [Table 1, Table 4]
      notebook: "02"
      section: Accuracy and similarity, recorded (Tables 1 and 4)
      function: lead
      given: {column: accuracy, over: [svm]}
      quantity: Lead in accuracy
      measure: FastCAV's accuracy less the SVM's
      interval: concepts
      controls: [svm_reads_concepts]
      paper: 0.009
      rule: {above: -0.05}
    - <<: *grid
      claim: FastCAV is more stable over random sets
      given: {column: intra_similarity, over: [svm]}
      quantity: Lead in similarity
      measure: FastCAV's intra-method similarity less the SVM's
      paper: 0.406
      rule: {above: 0}
    - <<: *grid
      claim: The two methods find similar directions
      note: The paper does not define its measure. The cosine between single CAVs is lower.
      function: mean
      given: {table: grid, column: inter_similarity_of_means, where: "prefinal and method == 'svm'", per: concept}
      quantity: Cosine
      measure: the cosine of the mean CAVs at the pre-final layer
      controls: [svm_reads_concepts, ten_concepts, svm_has_ten_sets]
      combine: mean
      n_models: 7
      ceiling: 1
      paper: 0.804
      rule: {above: 0.704}
    - &xrays
      claim: On X-rays, FastCAV is as accurate as the SVM
      covers: [Table 2, Table 8]
      notebook: "03"
      section: X-rays, recorded (Tables 2 and 8)
      function: lead
      given: {column: accuracy, over: [svm]}
      quantity: Lead in accuracy
      measure: FastCAV's accuracy less the SVM's
      interval: concepts
      controls: [classifier_has_learned, svm_reads_concepts]
      written: 2026-12-27T11:17:11Z
      paper: 0.01
      rule: {above: -0.05}
    - <<: *xrays
      claim: On X-rays, FastCAV is more stable
      given: {column: intra_similarity, over: [svm]}
      quantity: Lead in similarity
      measure: FastCAV's intra-method similarity less the SVM's
      paper: 0.33
      rule: {above: 0}
    - <<: *xrays
      claim: The network holds concepts from radiology reports
      when: {concepts_from: [reports]}
      needs: thousands of X-rays with their reports
      about: MIMIC
      function: mean
      given: {table: grid, column: accuracy, where: "method == 'fastcav'", per: concept}
      quantity: Accuracy
      measure: FastCAV's accuracy
      controls: [classifier_has_learned]
      paper: 0.72
      rule: {above: 0.67}
    - claim: In TCAV, FastCAV can stand in for the SVM
      covers: [Figure 3]
      notebook: "04"
      section: Textures, recorded (Figures 3 and 14)
      note: >
        This leaves out layers where all inputs share one gradient. Each score there is 0 or 1, and the two methods can
        take opposite sides.
      needs: a run of notebook 04 with several textures
      function: gap_between_scores
      quantity: Gap in score
      measure: the mean gap between their scores, for textures and the classes that the network recognises
      interval: textures
      controls: [scores_leave_one_half]
      paper: similar
      rule: {below: 0.1}
    - &texture
      claim: Ladybugs respond most to dots
      covers: [Figure 3]
      notebook: "04"
      section: Textures, recorded (Figures 3 and 14)
      needs: full-size photos of that class
      about: GoogLeNet
      rows: {target: ladybug}
      function: lead_of_concept
      given: {concept: dotted, among: textures}
      quantity: Lead in score
      measure: the score's lead over the other textures, as a mean over layers
      interval: inputs and concept images
      controls: [class_is_recognised]
      written: 2027-01-01T01:16:45Z
      designed_on: [textures_inception, colours_inception]
      note: >-
        The concepts are paired by input and by random set. The luck of a concept's own images is taken to be as large as
        one random set's, which is about how far the scores of fake concepts scatter.
      paper: leads
      rule: {above: 0}
    - claim: In ACE, both methods find the same leading concepts
      covers: [Figure 4, Figure 15, Figure 16, Figure 17]
      notebook: "05"
      section: ACE, recorded (Table 9, Figures 4 and 15–17)
      note: Runs against random patches count here, since the choice of negatives moves both methods' scores together.
      needs: a run of notebook 05 that finds six concepts or more
      function: shared_leaders
      quantity: Share in common
      measure: the share of their top three concepts that they have in common
      interval: classes
      controls: [class_is_recognised, ace_finds_a_concept]
      paper: similar
      rule: {above: 0.5}
    - claim: Sixty images are enough
      covers: [Figure 5]
      notebook: "06"
      section: Set sizes, recorded (Figure 5)
      note: The figure's other finding, that more random sets steady the mean, is true of any mean and is not judged.
      needs: a run of notebook 06 with sets of 60 images and of more
      function: gain_past_sixty
      quantity: Gain from more
      measure: the best accuracy with larger sets, less that with 60
      interval: concepts
      controls: [few_images_are_too_few]
      paper: similar
      rule: {below: 0.05}
    - &training
      claim: CAV accuracy rises during training
      covers: [Figure 6, Figure 18, Figure 19]
      notebook: "07"
      section: Training, recorded (Figures 6, 7 and 18–20)
      function: gain_in_training
      quantity: Gain
      measure: its gain over the untrained network
      interval: concepts
      controls: [network_learns]
      paper: rises
      rule: {above: 0}
    - <<: *training
      claim: It jumps when the learning rate falls
      covers: [Figure 6]
      needs: a run of notebook 07 in which the learning rate falls
      function: jump_after_a_fall
      quantity: Jump
      measure: its change after a fall, less that in other epochs
      controls: [network_is_trained, validation_jumps]
      paper: jumps
    - <<: *training
      claim: Earlier blocks hold textures better than the last
      covers: [Figure 6, Figure 19]
      needs: a run of notebook 07 with three layers or more
      function: lead_of_earlier_blocks
      quantity: Lead in accuracy
      measure: their final accuracy, less the last block's
      controls: [network_is_trained]
      written: 2026-12-27T11:09:47Z
      paper: higher
    - <<: *training
      claim: The ranking of concepts changes from block to block
      covers: [Figure 7]
      needs: a run of notebook 07 with three layers or more
      function: ranking_across_blocks
      quantity: Correlation
      measure: the rank correlation of the last block with the first
      controls: [network_is_trained, ranking_is_repeatable]
      paper: changes
      rule: {below: 0.9}
    - claim: In high dimensions most points are support vectors
      covers: [Table 3]
      notebook: "01"
      section: Support vectors, recorded (Table 3)
      function: support_vectors
      quantity: Share
      measure: their share, over both sets
      interval: points in a fit
      controls: [few_support_vectors_in_low_dimensions]
      paper: 0.842
      rule: {above: 0.5}
    - claim: SGD is the fastest SVM solver in high dimensions
      covers: [Figure 8]
      notebook: "01"
      section: Solvers, recorded (Figure 8)
      needs: a run of notebook 01
      simulated: true
      function: ratio
      given: {table: solvers, by: solver, of: [SGD], to: [SMO (dual), liblinear (primal)], where: d == d.max()}
      quantity: Share of its rival's time
      measure: SGD's seconds over the better of SMO and liblinear
      interval: timed fits
      controls: [sgd_stops_early, times_grow_with_dimension]
      written: 2026-12-30T04:21:07Z
      paper: fastest
      rule: {below: 1}
    - <<: *faster
      claim: FastCAV is faster than LDA, logistic and ridge regression
      covers: [Table 5]
      section: Other methods, recorded (Tables 5–7)
      needs: a run of notebook 02 with those methods
      given: {table: grid, by: method, of: &four [lda, logistic, sparse_logistic, ridge], to: [fastcav]}
      measure: the fastest of those methods' seconds over FastCAV's
      controls: [svm_reads_concepts]
      paper: faster
    - <<: *grid
      claim: It is about as accurate as those
      covers: [Table 6]
      section: Other methods, recorded (Tables 5–7)
      needs: a run of notebook 02 with those methods
      given: {column: accuracy, over: *four}
      measure: FastCAV's accuracy less the best of theirs
      controls: [svm_reads_concepts, ten_concepts]
      combine: mean
      n_models: 7
      paper: similar
    - <<: *grid
      claim: It is more stable than those
      covers: [Table 7]
      section: Other methods, recorded (Tables 5–7)
      needs: a run of notebook 02 with those methods
      given: {column: intra_similarity, over: *four}
      quantity: Lead in similarity
      measure: FastCAV's intra-method similarity less the best of theirs
      paper: higher
      rule: {above: 0}
    - claim: Large differences in accuracy are rare
      covers: [Figure 10]
      notebook: "02"
      section: Gaps in accuracy, recorded (Figure 10)
      function: large_differences
      quantity: Share
      measure: the share of CAVs that differ by over 25 points
      interval: concepts and layers
      controls: [svm_reads_concepts, ten_concepts]
      combine: mean
      n_models: 7
      floor: 0
      paper: 0.028
      rule: {below: 0.05}
    - &colour
      <<: *texture
      claim: Ladybugs respond most to red
      covers: [Figure 11]
      section: Colours, recorded (Figures 11–13)
      data: [class_images, colours, random]
      given: {concept: red, among: colours}
      measure: the score's lead over the other colours, as a mean over layers
    - <<: *colour
      claim: Fire engines respond most to red
      covers: [Figure 12]
      rows: {target: fire engine}
    - <<: *colour
      claim: Police vans respond most to blue
      covers: [Figure 13]
      rows: {target: police van}
      given: {concept: blue, among: colours}
    - <<: *texture
      claim: Zebras respond most to stripes
      covers: [Figure 14]
      rows: {target: zebra}
      given: {concept: striped, among: textures}
    - &best
      claim: The best lionfish concept scores about 0.78
      covers: [Table 9]
      notebook: "05"
      section: ACE, recorded (Table 9, Figures 4 and 15–17)
      when: {negatives: [images]}
      written: 2027-01-01T04:13:04Z
      note: >-
        The paper's scores are against whole photos, so runs against random patches do not count. The rule has two
        sides, since even patches with no content can score above the paper's best.
      needs: full-size photos of that class
      about: Inception-v3
      rows: {target: lionfish}
      function: best_score
      quantity: Score
      measure: FastCAV's highest score
      interval: inputs and concept images
      controls: [class_is_recognised, ace_finds_a_concept]
      paper: 0.78
      rule: {above: 0.68, below: 0.88}
    - <<: *best
      claim: The best zebra concept scores about 0.68
      rows: {target: zebra}
      paper: 0.68
      rule: {above: 0.58, below: 0.78}
    - <<: *best
      claim: The best police van concept scores about 0.88
      rows: {target: police van}
      paper: 0.88
      rule: {above: 0.78, below: 0.98}
    - <<: *training
      claim: The share of learned concepts grows
      covers: [Figure 20]
      given: {learned: true}
      measure: that share at the end, less that at the start
      paper: grows

  ACAM:
    - <<: &accuracy  # later claims share what is indented here, and not the two keys after it
        claim: ACAM classifies CUB better than CRAM
        covers: [Table 1, Figure 1, Figure 2, Figure 3]
        notebook: "08"
        section: Heads, recorded (Table 1)
        when: {dataset: [cub]}
        needs: a run on that data set
        function: gain
        given: {column: accuracy, over: [cram]}
        quantity: Gain in accuracy
        measure: ACAM's accuracy less CRAM's
        interval: seeds and test images
        controls: [a_head_learns, backbone_is_tuned, pyramid_is_whole, images_are_paired]
        written: 2026-12-29T05:23:18Z
        combine: mean
        paper: 0.01
        rule: {above: 0}
      also: "09"
      written: 2026-12-31T21:44:45Z
    - <<: &places
        <<: *accuracy
        claim: ACAM places CUB's concepts better than CRAM
        covers: [Table 1, Figure 6, Figure 11, Figure 12]
        note: The paper gives no formula for Px. TPR, so the definition is ours.
        given: {column: px_tpr, over: [cram]}
        quantity: Gain in Px. TPR
        measure: ACAM's Px. TPR less CRAM's
        controls: &placed
          [a_head_places_concepts, backbone_is_tuned, pyramid_is_whole, images_are_paired, heads_train_long]
        written: &long_training 2027-01-01T06:04:29Z
        paper: 0.037
      also: "09"
    - <<: *places
      claim: Several scales place CUB's concepts better than one
      covers: [Table 1]
      note: >-
        The paper's abstract credits its gains to the scales, and it has no such control. Ours has ACAM's parameters, and
        one map in the place of the three.
      given: {column: px_tpr, over: [acam_single]}
      measure: ACAM's Px. TPR less its single-scale control's
      paper: better
    - <<: *accuracy
      claim: ACAM classifies CUB better than a concept bottleneck
      covers: [Table 1]
      note: &bottleneck >-
        Our bottleneck reads every concept, and corrections reach its global ones. The paper's may read only those.
      about: ViT-Large
      also: "09"
      written: 2026-12-31T21:44:45Z
      given: {column: accuracy, over: [cbm]}
      measure: ACAM's accuracy less the bottleneck's
      controls: &converged
        [a_head_learns, backbone_is_tuned, pyramid_is_whole, images_are_paired, training_stops_on_validation]
      paper: 0.062
    - <<: *places
      claim: ACAM places AwA2's concepts better than CRAM
      covers: [Table 1]
      when: {dataset: [awa2]}
      needs: AwA2's images, with masks
      paper: 0.051
    - <<: *accuracy
      claim: ACAM marks KiTS's tissues better than CRAM
      covers: [Table 1, Figure 5]
      when: {dataset: [kits]}
      given: {column: pixel_accuracy, over: [cram]}
      quantity: Gain in pixel accuracy
      measure: ACAM's pixel accuracy less CRAM's
      paper: 0.015
    - <<: *accuracy
      claim: ACAM classifies Concept-MNIST better than CRAM
      covers: [Table 1]
      when: {dataset: [mnist, mnist_parity]}
      note: >-
        A backbone that is small and hardly tuned sees digits poorly, and ACAM's pyramid then makes up for it. That gives
        a lead far above the paper's, whose backbones are tuned throughout.
      paper: 0.001
    - <<: *accuracy
      claim: On Pascal aPY, ACAM and CRAM are on a par
      covers: [Table 1, Table 6]
      when: {dataset: [apy]}
      paper: 0.006
      rule: {above: -0.05, below: 0.05}
    - <<: &ablation
        claim: Sixteen attention heads are best
        covers: [Figure 4]
        notebook: "09"
        section: &ablations Ablations, recorded (Tables 2–4, Figures 4 and 7–10)
        when: {dataset: [cub]}
        needs: a run of notebook 09 on CUB that varies it
        function: lead_of_sixteen_heads
        quantity: Lead in accuracy
        measure: the accuracy with 16, less the best with any other number
        interval: seeds
        controls: [a_head_learns, backbone_is_tuned, pyramid_is_whole]
        paper: best
        rule: {above: 0}
      about: ViT-Base
    - <<: *ablation
      claim: A moderate weight on the pyramid is best
      about: ViT-Base
      function: lead_of_moderate_psi
      measure: the accuracy at psi = 1, less the best at the smallest and the largest
    - <<: &modules
        <<: *accuracy
        claim: Each module adds accuracy on CUB
        covers: [Table 2]
        notebook: "09"
        also: "08"
        section: *ablations
        needs: a run of notebook 09 on CUB
        note: >-
          The linear head is trained until it converges, and the others for a set number of epochs, so a short run
          widens the step between them.
        function: smallest_step
        given: {column: accuracy, heads: [linear, cram, cram_mse, acam]}
        quantity: Smallest step
        measure: the smallest step in accuracy from linear to CRAM, to the pyramid, to ACAM
        paper: 0.006
      about: ViT-Base
    - <<: *modules
      claim: Each module improves the maps on CUB
      note: The paper's ablation gives accuracy alone, but it credits its better maps to these modules.
      given: {column: px_tpr, heads: [cram, cram_mse, acam]}
      measure: the smallest step in Px. TPR from CRAM, to the pyramid, to ACAM
      controls: *placed
      written: *long_training
      paper: better
    - &every_backbone
      <<: *ablation
      claim: ACAM beats CRAM on every backbone
      covers: [Table 3, Table 4]
      needs: a run of notebook 09 on CUB, with several backbones
      function: smallest_gain_over_backbones
      given: {column: accuracy}
      quantity: Smallest gain
      measure: the smallest gain in accuracy
      paper: 0.002
    - <<: *ablation
      claim: ACAM's maps survive rotation, cropping, flipping and zoom
      covers: [Figure 7, Figure 10]
      note: >-
        The paper shows examples of changes that it calls minor, and gives no figure. Ours are a flip, a turn of 30°, a
        crop to half the area, and a shrinking to half the area. A head that is trained on stored tokens has seen none.
      needs: a run of notebook 09 on CUB
      function: largest_fall_under_a_view
      quantity: Largest fall
      measure: the largest fall in Px. TPR, paired by image
      interval: test images
      written: 2026-12-31T21:44:45Z
      controls: [a_head_places_concepts, backbone_is_tuned, pyramid_is_whole]
      paper: consistent
      rule: {below: 0.05}
    - claim: ACAM adds under 3% to ViT-Base's parameters
      covers: [Table 5]
      notebook: "09"
      also: "08"
      section: Costs, recorded (Table 5)
      note: The head here is our reading of the paper. A count from the authors' own code also gives about 8%.
      when: {dataset: [cub]}
      needs: a run of notebook 08 or 09 on CUB, with ViT-Base
      function: parameter_share
      quantity: Share
      measure: the head's parameters over the backbone's
      controls: [a_head_learns]
      paper: 0.024
      rule: {below: 0.03}
    - claim: The extra time is negligible
      covers: [Table 5]
      notebook: "09"
      benchmark: head_cost
      section: Costs, recorded (Table 5)
      note: >-
        The benchmark's first backbone is ViT-Base, and the share is smaller on ViT-Large. Our deformable attention is plain
        PyTorch, where the authors use a CUDA kernel.
      when: {dataset: [cub]}
      needs: a run of notebook 09 on CUB
      function: time_share
      quantity: Share of time
      measure: the head's forward time over that of the run's first backbone
      interval: timings
      controls: [backbone_is_large]
      written: 2027-01-01T04:13:04Z
      paper: negligible
      rule: {below: 0.05}
    - <<: *every_backbone
      claim: ACAM's maps beat CRAM's on every backbone
      covers: [Figure 8]
      note: The paper shows examples, and gives no figure.
      given: {column: px_tpr}
      measure: the smallest gain in Px. TPR
      controls: [a_head_places_concepts, backbone_is_tuned, pyramid_is_whole, heads_train_long]
      written: *long_training
      paper: better
    - <<: *modules
      claim: Interventions repair more of ACAM's mistakes than of its rivals'
      covers: [Figure 9]
      when: {dataset: [cub, mnist, awa2]}
      needs: a run of notebook 08 or 09 with those heads
      note: *bottleneck
      function: gain
      given: {column: errors_repaired, over: [cram, cbm]}
      quantity: Lead in share
      measure: the share of ACAM's mistakes that are repaired, less the better of CRAM's and the bottleneck's
      controls: *converged
      paper: more
