"""Print how well the default fits of fastmix and scikit-learn recover known clusters."""

import warnings

import numpy as np
from benchmarks.quality import FAMILIES, N_ROWS
from sklearn import metrics, mixture

import fastmix

SEEDS = range(5)


def compute_scores(true_mixture, seed):
    """Return the adjusted Rand index of each labeling, and whether "auto" selects the true k."""
    X, true_labels = true_mixture.sample(N_ROWS, random_state=seed)
    k = len(true_mixture.weights)
    models = (library.GaussianMixture(k, random_state=seed) for library in (fastmix, mixture))
    labelings = true_mixture.predict(X), *(model.fit_predict(X) for model in models)
    selected_k = fastmix.GaussianMixture("auto", random_state=seed).fit(X).n_components_
    rand_indices = [metrics.adjusted_rand_score(true_labels, labels) for labels in labelings]
    return *rand_indices, selected_k == k


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print('| clusters | d | k | true parameters | fastmix | scikit-learn | `"auto"` finds k |')
    print("|---|" + "--:|" * 6)
    for name, make_mixture in FAMILIES.items():
        true_mixture = make_mixture()
        scores = [compute_scores(true_mixture, seed) for seed in SEEDS]
        *rand_indices, correct_fraction = np.mean(scores, axis=0)
        k, d = true_mixture.means.shape
        fields = name, d, k, *(f"{index:.2f}" for index in rand_indices), f"{correct_fraction:.0%}"
        print("|", " | ".join(map(str, fields)), "|", flush=True)
