"""Marmarelis and Zhao's Fig. 4: a spike whenever x(n)² + x(n - 1)² ≥ 1, learned from 500 samples.

Two quadratic units hold the circle exactly. Three sigmoids make a triangle when they are hard
thresholds, as in the paper; trained on the log loss they stay soft, and bend to fit.
"""

import matplotlib.pyplot as plt
import numpy as np

import volterrakit as vk


def record(rng, n):
    x = rng.uniform(-1.5, 1.5, n)
    return x, x**2 + np.roll(x, 1) ** 2 >= 1


rng = np.random.default_rng(0)
(x, spikes), (x_test, spikes_test) = record(rng, 500), record(rng, 50_000)
models = [
    ("separable network", vk.SeparableVolterraNetwork(2, 2, n_lags=2), "the circle"),
    ("Volterra, order 2", vk.VolterraRegressor(2, n_lags=2), "the circle"),
    ("perceptron, 3 units", vk.ThreeLayerPerceptron(3, n_lags=2), "a triangle"),
]

# Each point of the plane is a record of two samples, laid end to end.
axis = np.linspace(-1.5, 1.5, 150)
now, before = np.meshgrid(axis, axis)
plane = np.column_stack([before.ravel(), now.ravel()]).ravel()

figure, axes = plt.subplots(1, 3, figsize=(11, 4.2), sharey=True, layout="constrained")
print(f"{'model':20} {'wrong':>6}  paper")
for ax, (name, model, published) in zip(axes, models, strict=True):
    classifier = vk.ThresholdClassifier(model).fit(x, spikes)
    wrong = np.mean(classifier.predict(x_test)[1:] != spikes_test[1:])
    print(f"{name:20} {wrong:6.2%}  {published}")
    ax.scatter(x[1:], x[:-1], s=6, c=np.where(spikes[1:], "tab:orange", "silver"))
    ax.add_patch(plt.Circle((0, 0), 1, fill=False, linestyle="--"))
    decisions = classifier.decision_function(plane)[1::2].reshape(now.shape)
    ax.contour(now, before, decisions, levels=[0], colors="tab:blue")
    ax.set(title=f"{name}: {wrong:.1%} wrong", xlabel="x(n)", aspect="equal")
axes[0].set_ylabel("x(n − 1)")
figure.suptitle("True boundary (dashed), learned boundary (blue) and training spikes (orange)")
figure.savefig("trigger_boundary.png", dpi=100)
