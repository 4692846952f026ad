"""Marmarelis and Zhao's Fig. 9: a system with kernels of every order, from 1,024 samples."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter

import volterrakit as vk


def system(x):
    """Their eqs. 26 to 28."""
    v1 = lfilter([0, 0.5], [1, -1.2, 0.6], x)
    v2 = lfilter([0, 0.1, 0.1], [1, -1.8, 1.1, -0.2], x)
    return (v1 + 0.8 * v2**2 - 0.6 * v1**2 * v2) * np.sin((v1 + v2) / 5)


x, x_test = np.random.default_rng(0).normal(size=(2, 1024))
y, y_test = system(x), system(x_test)
models = [
    ("Laguerre, order 2", vk.VolterraRegressor(2, basis=vk.Laguerre(6), penalty=None), 0.472),
    ("Laguerre, order 3", vk.VolterraRegressor(3, basis=vk.Laguerre(6), penalty=None), 0.347),
    ("perceptron, 8 units", vk.ThreeLayerPerceptron(8, n_lags=26), 0.103),
    ("separable, 5 of degree 7", vk.SeparableVolterraNetwork(5, 7, n_lags=26), 0.061),
]

shown = np.arange(400, 700)
figure, axes = plt.subplots(4, figsize=(10, 7), sharex=True, sharey=True, layout="constrained")
print(f"{'model':24} {'parameters':>10} {'test NMSE':>10} {'paper':>6}")
for ax, (name, model, published) in zip(axes, models, strict=True):
    error = 1 - model.fit(x, y).score(x_test, y_test)
    print(f"{name:24} {model.n_parameters_:10} {error:10.3%} {published:6.1%}")
    ax.plot(shown, y_test[shown], "k", linewidth=3, alpha=0.3, label="system")
    ax.plot(shown, model.predict(x_test)[shown], linewidth=1, label="model")
    ax.set(title=f"{name}: test NMSE {error:.3%} (paper: {published:.1%})", ylabel="output")
axes[0].legend(ncols=2)
axes[-1].set_xlabel("sample of the test record")
figure.savefig("high_order.png", dpi=100)
