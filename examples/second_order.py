"""Marmarelis and Zhao's Figs. 5 to 8: a second-order system from 500 samples, by three methods.

Their kernels exist only as figures, so this is a stand-in of the same kind: k1 = w and k2 ∝ wwᵀ
over 26 lags, with w a sum of five Laguerre functions. They report a ranking and no errors.
"""

import matplotlib.pyplot as plt
import numpy as np

import volterrakit as vk

N_LAGS = 26

w = [0.5, -0.6, 0.4, 0.3, -0.2] @ vk.Laguerre(5, pole=0.45).impulse_responses(N_LAGS)
k1, k2 = w, 0.5 * np.outer(w, w)
rng = np.random.default_rng(0)
x = rng.uniform(-np.sqrt(3), np.sqrt(3), 500)
clean = vk.VolterraRegressor.from_kernels([0, k1, k2]).predict(x)
noise = np.sqrt(np.mean(clean**2)) * rng.normal(size=len(x))

methods = {
    "Laguerre": vk.VolterraRegressor(2, basis=vk.Laguerre(5), penalty=None),
    "separable": vk.SeparableVolterraNetwork(1, 2, n_lags=N_LAGS),
    "perceptron": vk.ThreeLayerPerceptron(4, n_lags=N_LAGS),
}
cases = [
    ("no noise", clean, ["exact", "exact", "visibly off"]),
    ("0 dB", clean + noise, ["best", "a close second", "clearly worst"]),
]

figure, rows = plt.subplots(2, 5, figsize=(15, 6), layout="constrained")
colours = {"cmap": "RdBu_r", "vmin": -k2.max(), "vmax": k2.max(), "origin": "lower"}
print("Squared error of each kernel, over its energy")
print(f"{'noise':9} {'method':11} {'k1':>8} {'k2':>8}  paper")
for (case, y, verdicts), (first, truth, *maps) in zip(cases, rows, strict=True):
    first.plot(k1, "k", linewidth=4, alpha=0.3, label="true")
    image = truth.imshow(k2, **colours)
    truth.set(title="true k2 (a stand-in)", xlabel="lag", ylabel="lag")
    for (name, model), verdict, ax in zip(methods.items(), verdicts, maps, strict=True):
        model.fit(x, y)
        found = [model.kernel(q, N_LAGS) for q in (1, 2)]
        errors = [np.sum((a - b) ** 2) / np.sum(b**2) for a, b in zip(found, (k1, k2), strict=True)]
        print(f"{case:9} {name:11} {errors[0]:8.1e} {errors[1]:8.1e}  {verdict}")
        first.plot(found[0], label=name)
        ax.imshow(found[1], **colours)
        ax.set(title=f"{name}, {case}", xlabel="lag")
    first.set(title=f"k1, {case}", xlabel="lag")
rows[0, 0].legend()
figure.colorbar(image, ax=rows, label="second-order kernel", shrink=0.6)
figure.savefig("second_order.png", dpi=100)
