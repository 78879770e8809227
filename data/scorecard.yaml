# Every table, figure and headline claim of the two papers, with a rule for agreement. `conceptbook report` applies it.
#
# `ours` and `when` are Python expressions over a run's tables, by name, and its parameters, `p`:
#   by(table, key, column)            the column's mean for each value of the key
#   gap(table, key, column, a, b)     that mean for a, less that for b
#   lead(table, target, concept, rivals)   the concept's mean TCAV score, less its best rival's
#   paired(table, column, a, b)       head a's value less head b's, for each seed
# If `ours` is a series, its mean is taken, and `margin` is half of its 95% interval.
# With `combine`, the rule applies to the mean or the best of the runs, and full scale takes `n_models` models.
# `agrees` is an expression over `ours`, `margin` and `paper`. A gain must clear its margin or, where there is none and
# noise could decide, a least size. "Similar" allows 0.05, or 0.1 for TCAV scores and cosines. The rules were written
# with some of the results known.

sizes: {n_classes: classes, n_images: images, n_patients: patients}  # the parameters that say how much data a run had

notebooks:  # the parameters that name the model and the data, and a test that the data set was whole
  "01": {model: models, data: [concepts, random], whole: summary.model.nunique() >= 7}
  "02": {model: models, data: [concepts, random], whole: grid.concept.nunique() >= 47, n_models: 7}
  "03": {model: model, data: [dataset, source], whole: "auroc.positives.max() >= 500"}
  "04": {model: model, data: [class_images, textures, random], whole: tcav.n_inputs.min() >= 50 and tcav.input_accuracy.min() > 0.5}
  "05": {model: model, data: [class_images, random], whole: ace.n_inputs.min() >= 30 and ace.input_accuracy.min() > 0.5}
  "06": {model: models, data: [concepts, random], whole: sizes.concept.nunique() >= 47}
  "07": {model: model, data: [classes, concepts, random], whole: history.concept.nunique() >= 47 and training.score.max() > 0.7}
  "08": {model: backbone, data: [dataset, source], whole: heads.n_test.min() >= 1900}
  "09": {model: backbones, data: [dataset, source], whole: modules.n_test.min() >= 1900, when: "p['dataset'] == 'cub'"}

claims:
  FastCAV:
    - claim: FastCAV is 46 times faster than SVM-CAV on average
      covers: [abstract, Figure 1, Table 4]
      notebook: "02"
      measure: SGD's seconds over FastCAV's, at the pre-final layer
      ours: >
        by(grid[grid.prefinal], 'method', 'seconds').pipe(
        lambda x: x['svm'] / x['fastcav'])
      combine: mean
      paper: 46.4
      agrees: ours >= 0.9 * paper
    - claim: It is up to 64 times faster
      covers: [abstract, Table 1, Figure 9]
      notebook: "02"
      measure: SGD's seconds over FastCAV's, over all layers
      ours: summary['over SGD'].max()
      combine: best
      paper: 63.6
      agrees: ours >= paper
    - claim: FastCAV classifies as well as SVM-CAV
      covers: [Table 1, Table 4]
      notebook: "02"
      measure: accuracy, FastCAV less SVM
      ours: gap(grid, 'method', 'accuracy', 'fastcav', 'svm')
      paper: 0.009
      agrees: abs(ours) <= 0.05
    - claim: FastCAV is more stable over random sets
      covers: [Table 1, Table 4]
      notebook: "02"
      measure: intra-method similarity, FastCAV less SVM
      ours: gap(grid, 'method', 'intra_similarity', 'fastcav', 'svm')
      paper: 0.406
      agrees: ours > 0
    - claim: The two methods find similar directions
      covers: [Table 1, Table 4]
      notebook: "02"
      when: p['baseline_sets'] >= 10
      measure: cosine of the mean CAVs at the pre-final layer, over 10 or more sets
      ours: by(grid[grid.prefinal], 'method', 'inter_similarity_of_means')['svm']
      combine: mean
      paper: 0.804
      agrees: ours >= paper - 0.1
    - claim: FastCAV is faster than LDA, logistic and ridge regression
      covers: [Table 5]
      notebook: "02"
      measure: the fastest of those methods' seconds over FastCAV's
      ours: >
        by(grid, 'method', 'seconds').pipe(
        lambda x: x[['lda', 'logistic', 'sparse_logistic', 'ridge']].min() / x['fastcav'])
      paper: faster
      agrees: ours > 1
    - claim: It is about as accurate as those
      covers: [Table 6]
      notebook: "02"
      measure: accuracy, FastCAV less the best of them
      ours: >
        by(grid, 'method', 'accuracy').pipe(
        lambda x: x['fastcav'] - x[['lda', 'logistic', 'sparse_logistic', 'ridge']].max())
      combine: mean
      paper: similar
      agrees: ours >= -0.05
    - claim: It is more stable than those
      covers: [Table 7]
      notebook: "02"
      measure: intra-method similarity, FastCAV less the best of them
      ours: >
        by(grid, 'method', 'intra_similarity').pipe(
        lambda x: x['fastcav'] - x[['lda', 'logistic', 'sparse_logistic', 'ridge']].max())
      paper: higher
      agrees: ours > 0
    - claim: Large differences in accuracy are rare
      covers: [Figure 10]
      notebook: "02"
      measure: share of CAVs that differ by over 25 points
      ours: >
        grid.pivot(index=['model', 'layer', 'concept', 'random_set'], columns='method', values='accuracy').eval(
        'fastcav - svm').dropna().abs().gt(0.25).mean()
      paper: 0.028
      agrees: ours <= 0.05
    - claim: Under isotropy, FastCAV is Fisher's discriminant
      covers: [Figure 2, section 3]
      notebook: "01"
      simulated: true
      measure: their cosine, for round clouds
      ours: by(isotropy[isotropy['Fisher with the'] == 'true covariance'], 'stretch', 'cosine')[1]
      paper: 1
      agrees: ours >= 0.9
    - claim: In high dimensions most points are support vectors
      covers: [Table 3]
      notebook: "01"
      measure: their share, over both sets
      ours: summary[['concept', 'random']].mean(axis=None)
      paper: 0.842
      agrees: ours > 0.5
    - claim: SGD is the fastest SVM solver in high dimensions
      covers: [Figure 8]
      notebook: "01"
      simulated: true
      measure: SGD's seconds over the better of SMO and liblinear
      ours: >
        by(solvers[solvers.d == solvers.d.max()], 'solver', 'seconds').pipe(
        lambda x: x['SGD'] / x[['SMO (dual)', 'liblinear (primal)']].min())
      paper: fastest
      agrees: ours < 1
    - claim: Concepts from radiology reports can be read from the network
      covers: [Table 2, Table 8]
      notebook: "03"
      when: p['concepts_from'] == 'reports'
      measure: FastCAV's accuracy
      ours: by(grid, 'method', 'accuracy')['fastcav']
      paper: 0.72
      agrees: ours >= paper - 0.05
    - claim: On X-rays, FastCAV is as accurate as the SVM
      covers: [Table 2, Table 8]
      notebook: "03"
      measure: accuracy, FastCAV less SVM
      ours: gap(grid, 'method', 'accuracy', 'fastcav', 'svm')
      paper: 0.01
      agrees: abs(ours) <= 0.05
    - claim: On X-rays, FastCAV is more stable
      covers: [Table 2, Table 8]
      notebook: "03"
      measure: intra-method similarity, FastCAV less SVM
      ours: gap(grid, 'method', 'intra_similarity', 'fastcav', 'svm')
      paper: 0.33
      agrees: ours > 0
    - claim: In TCAV, FastCAV can stand in for the SVM
      covers: [abstract, Figure 3]
      notebook: "04"
      measure: mean gap between their scores, for textures, at layers with more than one gradient
      ours: >
        tcav[tcav.concept.isin(list(p['textures'])) & ~tcav.note.map(str).str.contains('one gradient')].pivot(
        index=['target', 'concept', 'layer'], columns='method', values='score').eval('fastcav - svm').abs().mean()
      paper: similar
      agrees: ours <= 0.1
    - claim: Ladybugs respond most to dots
      covers: [Figure 3]
      notebook: "04"
      measure: the score's lead over the other textures
      ours: lead(tcav, 'ladybug', 'dotted', p['textures'])
      paper: leads
      agrees: ours >= 0.02
    - claim: Zebras respond most to stripes
      covers: [Figure 14]
      notebook: "04"
      measure: the score's lead over the other textures
      ours: lead(tcav, 'zebra', 'striped', p['textures'])
      paper: leads
      agrees: ours >= 0.02
    - &colour
      claim: Ladybugs respond most to red
      covers: [Figure 11]
      notebook: "04"
      data: [class_images, colours, random]
      measure: the score's lead over the other colours
      ours: lead(tcav, 'ladybug', 'red', p['colours'])
      paper: leads
      agrees: ours >= 0.02
    - <<: *colour
      claim: Fire engines respond most to red
      covers: [Figure 12]
      ours: lead(tcav, 'fire engine', 'red', p['colours'])
    - <<: *colour
      claim: Police vans respond most to blue
      covers: [Figure 13]
      ours: lead(tcav, 'police van', 'blue', p['colours'])
    - claim: In ACE, both methods find the same leading concepts
      covers: [Figure 4, Figure 15, Figure 16, Figure 17]
      notebook: "05"
      when: agreement.concepts.min() >= 6
      measure: concepts shared among their top three
      ours: agreement['shared of the top 3'].mean()
      paper: similar
      agrees: ours >= 2
    - &best
      claim: The best zebra concept scores about 0.68
      covers: [Table 9]
      notebook: "05"
      measure: FastCAV's highest score
      ours: ace[(ace.target == 'zebra') & (ace.method == 'fastcav')].score.max()
      paper: 0.68
      agrees: ours >= paper - 0.1
    - <<: *best
      claim: The best lionfish concept scores about 0.78
      ours: ace[(ace.target == 'lionfish') & (ace.method == 'fastcav')].score.max()
      paper: 0.78
    - <<: *best
      claim: The best police van concept scores about 0.88
      ours: ace[(ace.target == 'police van') & (ace.method == 'fastcav')].score.max()
      paper: 0.88
    - claim: Sixty images are enough
      covers: [Figure 5]
      notebook: "06"
      when: max(p['set_sizes']) > 60
      measure: the best accuracy at any size, less that at 60
      ours: >
        by(sizes[sizes.concept != 'fake'], 'set_size', 'accuracy').pipe(
        lambda x: x.max() - x[60])
      paper: similar
      agrees: ours <= 0.05
    - claim: More random sets steady the mean accuracy
      covers: [Figure 5]
      notebook: "06"
      when: len(p['set_counts']) > 1
      measure: its spread with the most sets, over that with the fewest
      ours: >
        by(counts, 'n_sets', 'sd').pipe(
        lambda x: x.iloc[-1] / x.iloc[0])
      paper: lower
      agrees: ours < 1
    - claim: CAV accuracy rises during training
      covers: [abstract, Figure 6, Figure 18, Figure 19]
      notebook: "07"
      measure: its gain over the untrained network
      ours: history.pivot_table('accuracy', 'concept', 'step').diff(axis=1).sum(axis=1)
      paper: rises
      agrees: ours > margin
    - claim: It jumps when the learning rate falls
      covers: [Figure 6]
      notebook: "07"
      measure: its change after a fall, less that in other epochs
      ours: (summary['change after a drop'] - summary['change otherwise']).mean()
      paper: jumps
      agrees: ours >= 0.01
    - claim: Earlier blocks hold textures better than the last
      covers: [Figure 6, Figure 19]
      notebook: "07"
      when: len(p['layers']) > 2
      measure: their final accuracy, less the last block's
      ours: summary.final.iloc[:-1].mean() - summary.final.iloc[-1]
      paper: higher
      agrees: ours >= 0.01
    - claim: The ranking of concepts changes from block to block
      covers: [Figure 7]
      notebook: "07"
      when: len(p['layers']) > 2
      measure: rank correlation of the last block with the first
      ours: summary.iloc[-1, -1]
      paper: changes
      agrees: ours < 0.9
    - claim: The share of learned concepts grows
      covers: [Figure 20]
      notebook: "07"
      measure: that share at the end, less that at the start
      ours: >
        by(history.assign(known=history.accuracy >= p['learned_at']), 'step', 'known').pipe(
        lambda x: x.iloc[-1] - x.iloc[0])
      paper: grows
      agrees: ours >= 0.1

  ACAM:  # the paper's gains are those of ViT-Large
    - &accuracy
      claim: ACAM classifies CUB better than CRAM
      covers: [abstract, Figure 1, Figure 2, Figure 3, Table 1]
      notebook: "08"
      when: p['dataset'] == 'cub'
      measure: accuracy, ACAM less CRAM
      ours: paired(heads, 'accuracy', 'acam', 'cram')
      combine: mean
      paper: 0.01
      agrees: ours > margin
    - &places
      <<: *accuracy
      claim: ACAM places CUB's concepts better than CRAM
      covers: [abstract, Table 1, Figure 6, Figure 11, Figure 12]
      measure: Px. TPR, ACAM less CRAM
      ours: paired(heads, 'px_tpr', 'acam', 'cram')
      paper: 0.037
    - <<: *accuracy
      claim: ACAM classifies CUB better than a concept bottleneck
      covers: [Table 1]
      measure: accuracy, ACAM less CBM
      ours: paired(heads, 'accuracy', 'acam', 'cbm')
      paper: 0.062
    - <<: *places
      claim: ACAM places AwA2's concepts better than CRAM
      covers: [Table 1]
      when: p['dataset'] == 'awa2'
      paper: 0.051
    - <<: *accuracy
      claim: ACAM marks KiTS's tissues better than CRAM
      covers: [Table 1, Figure 5]
      when: p['dataset'] == 'kits'
      measure: pixel accuracy, ACAM less CRAM
      ours: paired(heads, 'pixel_accuracy', 'acam', 'cram')
      paper: 0.015
    - <<: *accuracy
      claim: ACAM classifies Concept-MNIST better than CRAM
      covers: [Table 1]
      when: p['dataset'] in ('mnist', 'mnist_parity')
      paper: 0.001
    - <<: *accuracy
      claim: On Pascal aPY, ACAM and CRAM are on a par
      covers: [Table 1, Table 6]
      when: p['dataset'] == 'apy'
      paper: 0.006
      agrees: abs(ours) <= 0.05
    - <<: *accuracy
      claim: Each module adds accuracy on CUB
      covers: [Table 2]
      measure: the smallest step from linear to CRAM, to the pyramid, to ACAM
      ours: by(heads, 'head', 'accuracy')[['linear', 'cram', 'cram_mse', 'acam']].diff().min()
      paper: 0.006
      agrees: ours > 0
    - <<: *accuracy
      claim: ACAM adds under 3% to ViT-Base's parameters
      covers: [Table 5]
      when: p['dataset'] == 'cub' and 'vit-base' in p['backbone'].replace('_', '-')
      measure: the head's parameters over the backbone's
      ours: by(heads, 'head', 'parameter_share')['acam']
      paper: 0.024
      agrees: ours < 0.03
    - <<: *accuracy
      claim: Interventions repair more of ACAM's mistakes than of CRAM's or a bottleneck's
      covers: [Figure 9]
      when: p['dataset'] in ('cub', 'mnist', 'awa2')
      measure: share repaired, ACAM less the better of the two
      ours: >
        by(heads, 'head', 'errors_repaired').pipe(
        lambda x: x['acam'] - x[['cram', 'cbm']].max())
      paper: more
      agrees: ours >= 0.05
    - claim: Sixteen attention heads are best
      covers: [Figure 4]
      notebook: "09"
      measure: accuracy with 16, less the best with any other number
      ours: >
        by(attention_heads, 'n_heads', 'accuracy').pipe(
        lambda x: x[16] - x.drop(16).max())
      paper: best
      agrees: ours >= 0.005
    - claim: A moderate weight on the pyramid is best
      covers: [Figure 4]
      notebook: "09"
      measure: accuracy at psi = 1, less the best at the smallest and the largest
      ours: >
        by(psi, 'psi', 'accuracy').pipe(
        lambda x: x[1.0] - x.iloc[[0, -1]].max())
      paper: best
      agrees: ours >= 0.005
    - claim: ACAM beats CRAM on every backbone
      covers: [Table 3, Table 4, Figure 8]
      notebook: "09"
      measure: the smallest gain in accuracy
      ours: backbones.pivot(index='backbone', columns='head', values='accuracy').eval('acam - cram').min()
      paper: 0.002
      agrees: ours > 0
    - claim: ACAM's maps survive rotation, cropping, flipping and zoom
      covers: [Figure 7, Figure 10]
      notebook: "09"
      measure: the largest fall in Px. TPR
      ours: >
        by(robustness[robustness['head'] == 'acam'], 'view', 'px_tpr').pipe(
        lambda x: x['as it is'] - x.min())
      paper: consistent
      agrees: ours <= 0.05
    - claim: The extra time is negligible
      covers: [Table 5, section 4.5]
      notebook: "09"
      measure: the head's forward time over the first backbone's
      ours: overhead[overhead['head'] == 'acam'].time_share.iloc[0]
      paper: negligible
      agrees: ours <= 0.05
