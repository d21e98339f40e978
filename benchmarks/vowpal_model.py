"""Vowpal Wabbit's contextual bandit, called the quickest way that Python can."""

from pylibvw import vw as native
from vowpalwabbit import Workspace

# Chosen in its favour: the best of up to ten settings on traffic like that of context-tastes.toml.
TASTES_OPTIONS = "--squarecb --gamma_scale 10000 -l 0.05"


class Model:
    """A viewer is a line of features, and each ad is a name.

    `Workspace.predict` and `learn` wrap every line in an object, which takes four fifths of their
    time. This calls the bindings beneath them, so that adbandit is held against the learner itself.
    """

    def __init__(self, options):
        self._workspace = Workspace(f"--cb_explore_adf -q UA --quiet {options}")

    def chances(self, viewer, ads):
        return self._apply(native.predict_multi, viewer, ads)

    def learn(self, viewer, ads, shown, probability, clicked):
        """`shown` is an index into `ads`."""
        before, after = ads[:shown], ads[shown + 1 :]
        labelled = f"\n0:{-int(clicked)}:{probability} |A {ads[shown]}"
        self._apply(native.learn_multi, viewer, before, "\n|A ".join([labelled, *after]))

    def _apply(self, method, viewer, ads, more=""):
        text = "\n|A ".join([f"shared |U {viewer}", *ads]) + more
        examples = native._parse(self._workspace, text)
        try:
            method(self._workspace, examples)
            return examples[0].get_action_scores()
        finally:
            native._finish_example_multi_ex(self._workspace, examples)
