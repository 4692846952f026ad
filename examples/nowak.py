"""Nowak's example: a smooth quadratic kernel from 2,000 noisy samples.

His kernel exists only as a figure, so this is a stand-in of the same kind. He does not give its
length; with 40 lags, least squares has about the error that he reports.
"""

import matplotlib.pyplot as plt
import numpy as np

import volterrakit as vk

N_LAGS, N_ROWS, NOISE_VARIANCE = 40, 2000, 0.1

t = np.arange(N_LAGS) / N_LAGS
modes = np.array([t * np.exp(-8 * t), np.exp(-4 * t) * np.sin(4 * np.pi * t)])
modes /= np.linalg.norm(modes, axis=1, keepdims=True)
truth = modes.T @ [[0.6, 0.15], [0.15, -0.35]] @ modes

rng = np.random.default_rng(0)
x = rng.normal(size=N_ROWS + N_LAGS - 1)
y = vk.VolterraRegressor.from_kernels([0, None, truth]).predict(x)
y += np.sqrt(NOISE_VARIANCE) * rng.normal(size=len(x))

lowpass = vk.penalties.lowpass(N_LAGS, cutoff=1 / 8, rank=10)
fits = [
    ("least squares", None, "0.0421"),
    ("Nowak's penalty", vk.KernelPenalty(lowpass), "0.0063"),
    ('form="sum"', vk.KernelPenalty(lowpass, form="sum"), ""),
    ('"auto"', "auto", ""),
]

kernels = {"true kernel (a stand-in)": truth}
print(f"{'penalty':16} {'squared error':>13} {'free':>6} {'paper':>7}")
for name, penalty, published in fits:
    model = vk.VolterraRegressor(n_lags=[0, N_LAGS], penalty=penalty, fit_intercept=False)
    kernel = model.fit(x, y).kernel(2)
    error = np.sum((kernel - truth) ** 2)
    kernels[f"{name}\nsquared error {error:.4f}"] = kernel
    print(f"{name:16} {error:13.4f} {model.dof_:6.0f} {published:>7}")
print("His penalty leaves 355 of the 820 parameters free, so it cannot reach his 0.0063 here.")

figure, axes = plt.subplots(1, 5, figsize=(15, 3.4), sharey=True, layout="constrained")
limit = abs(truth).max()
for ax, (title, kernel) in zip(axes, kernels.items(), strict=True):
    image = ax.imshow(kernel, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower")
    ax.set(title=title, xlabel="lag")
axes[0].set_ylabel("lag")
figure.colorbar(image, ax=axes, label="second-order kernel")
figure.savefig("nowak.png", dpi=100)
