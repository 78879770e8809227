"""What a run must pass before it may decide a claim: that it could have shown the effect, and could have failed.

The scorecard prints each docstring. Its first line names what a run that fails lacks, and the rest says why it matters.
Where a claim compares a method with a baseline, the control asks the baseline, so that the method is free to fail.
"""

from helpers.scorecard import measures
from helpers.scorecard.runs import RunTables


def svm_reads_concepts(run: RunTables) -> bool:
    """Concepts that an SVM can read.

    Its accuracy must have an interval above 0.6. Near chance, any two methods are equally accurate, and FastCAV is the
    more stable even on a fake concept.
    """
    accuracy = measures.mean(run.only(method="svm"), "grid", "accuracy", per="concept")
    return accuracy is not None and accuracy.low > measures.READABLE


def sgd_stops_early(run: RunTables) -> bool:
    """SGD that stops as early as the paper's did.

    scikit-learn's present rule can take hundreds of epochs, which inflates SGD's time. Runs that used it do not count.
    """
    table = "solvers" if run.notebook == "01" else "grid"
    return run.table(table, "epochs").epochs.max() <= 41  # see docs/cavs.md


def ten_concepts(run: RunTables) -> bool:
    """Ten concepts or more.

    The paper's figure is a mean over all its textures, for which a few chosen ones cannot stand.
    """
    return run.table("grid", "concept").concept.nunique() >= 10


def svm_has_ten_sets(run: RunTables) -> bool:
    """SVM-CAVs for ten random sets or more.

    A mean of fewer is mostly the noise of SGD.
    """
    return run.only(method="svm").table("grid", "random_set").random_set.nunique() >= 10


def stretched_clouds_differ(run: RunTables) -> bool:
    """A cosine that falls under 0.9 when the clouds are stretched.

    That shows that the simulation can tell the two directions apart.
    """
    where = "stretch == stretch.max() and `Fisher with the` == 'true covariance'"
    cosine = measures.mean(run, "isotropy", "cosine", where)
    return cosine is not None and cosine.high < 0.9


def few_support_vectors_in_low_dimensions(run: RunTables) -> bool:
    """A share of support vectors under one half in the simulation's lowest dimension.

    That shows that the SVM's settings do not make a support vector of every point.
    """
    table = run.table("support_simulated", "d", "share")
    return table.share[table.d == table.d.min()].mean() < 0.5


def times_grow_with_dimension(run: RunTables) -> bool:
    """Solvers that take five times as long in the highest dimension as in the lowest.

    Otherwise the times are those of calling a solver, and not of its work.
    """
    table = run.table("solvers", "varied", "d", "solver", "seconds")
    times = table[table.varied == "d"].pivot_table("seconds", "d", "solver")
    return (times.iloc[-1] > 5 * times.iloc[0])[["SGD", "SMO (dual)", "liblinear (primal)"]].all()


def classifier_has_learned(run: RunTables) -> bool:
    """An X-ray classifier that learns some finding.

    Its AUROC must have an interval above 0.6. The paper's reaches 0.77. One that has learned nothing has no
    concepts to read.
    """
    return run.table("auroc", "low").low.max() > 0.6


def scores_leave_one_half(run: RunTables) -> bool:
    """SVM scores that lie over 0.1 from one half, on average.

    Otherwise a meaningless direction would agree with them too.
    """
    return (measures.texture_scores(run).svm - 0.5).abs().mean() > 0.1


def class_is_recognised(run: RunTables) -> bool:
    """A network that recognises most of the class's pictures.

    The gradients of an answer that it does not give explain nothing.
    """
    return run.table("tcav" if run.notebook == "04" else "ace", "input_accuracy").input_accuracy.min() > 0.5


def ace_finds_a_concept(run: RunTables) -> bool:
    """A concept that the SVM scores above one half.

    Each class needs one. If all score lower, being a patch may have set the sign, and the scores say little
    about the concepts.
    """
    best = run.only(method="svm").table("ace", "target", "score").groupby("target").score.max()
    return best.min() > 0.5


def few_images_are_too_few(run: RunTables) -> bool:
    """An accuracy that is lower by over 0.05 with the smallest sets than with sixty images.

    That shows that the run can see a shortage of images.
    """
    accuracy = measures.accuracy_by_size(run).mean()
    return accuracy[60] - accuracy.iloc[0] > 0.05


def network_learns(run: RunTables) -> bool:
    """A network whose validation accuracy gains 20 points in training.

    Otherwise a change in the CAVs is not one of learning.
    """
    score = run.table("training", "score").score
    return score.iloc[-1] - score.iloc[0] >= 0.2


def network_is_trained(run: RunTables) -> bool:
    """A network trained to a validation accuracy of 70%.

    The paper's recipe is the standard one for ImageNet. In a half-trained network, the blocks may not have specialised.
    """
    return run.table("training", "score").score.iloc[-1] >= 0.7


def validation_jumps(run: RunTables) -> bool:
    """A validation accuracy that itself jumps.

    It must gain a point more than usual when the learning rate falls. The paper ties the CAVs' jumps to the network's.
    """
    change = run.table("training", "epoch", "score").set_index("epoch").score.diff().iloc[2:]
    after = change.index.isin(measures.epochs_after_a_fall(run))
    return change[after].mean() - change[~after].mean() >= 0.01


def ranking_is_repeatable(run: RunTables) -> bool:
    """Rankings that repeat.

    Those from the odd and the even epochs must correlate above 0.9 in each block. Otherwise noise alone would
    change the ranking from block to block.
    """
    accuracy = measures.history(run)
    odd = measures.by_block(accuracy.iloc[:, 1::2].mean(axis=1))
    even = measures.by_block(accuracy.iloc[:, 2::2].mean(axis=1))
    return (odd.corrwith(even, method="spearman") > 0.9).all()


def a_head_learns(run: RunTables) -> bool:
    """A head with a test accuracy above 0.55.

    That is above chance for any number of balanced classes.
    """
    return run.heads("head", "accuracy").groupby("head").accuracy.mean().max() > 0.55


def a_head_places_concepts(run: RunTables) -> bool:
    """A head whose Px. TPR is 20 points above chance.

    Maps that mean nothing cannot be compared, and have nothing to lose.
    """
    means = run.heads("head", "px_tpr", "px_tpr_chance").groupby("head").mean()
    return (means.px_tpr - means.px_tpr_chance).max() >= 0.2


def backbone_is_tuned(run: RunTables) -> bool:
    """A fine-tuned backbone.

    A frozen one cannot adapt to the head, which may hide a gain. It also leaves ACAM's pyramid as the only part that
    learns from pixels, which may make one. Tuning the last blocks counts.
    """
    return run.setting("fine_tune") or run.parameters.get("tuned_blocks", 0) > 0


def heads_train_long(run: RunTables) -> bool:
    """The paper's 50 epochs.

    They may stop early on validation. In a shorter schedule, a head can draw better maps merely by learning faster.
    """
    return run.setting("epochs") >= 50


def images_are_paired(run: RunTables) -> bool:
    """Results for each image.

    All seeds share one test set, so an interval over seeds alone leaves out the luck of that set.
    """
    return run.has("by_image")


def pyramid_is_whole(run: RunTables) -> bool:
    """A full-size pyramid.

    A smaller one loses the fine scale, to which the paper credits its gains.
    """
    return run.setting("pyramid_size") is None or run.setting("pyramid_size") >= run.setting("image_size")


def training_stops_on_validation(run: RunTables) -> bool:
    """A converged bottleneck.

    It must be trained until its validation score stops rising, since it learns more slowly than attention does, and a
    short schedule understates it. A later tuning of the backbone's last blocks is the same for every head.
    """
    return run.only(head="cbm").heads("converged").converged.all()


def backbone_is_large(run: RunTables) -> bool:
    """A backbone as large as ViT-Base, the paper's smallest.

    The same head is a larger share of a smaller network's time.
    """
    backbone = measures.first_backbones_timings(run).backbone
    return backbone.str.contains("vit.(?:base|large|huge)", case=False).all()
