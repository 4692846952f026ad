"""Real spikes: an auditory receptor of a grasshopper, driven by a sound with a random envelope.

The recording is by Rokem and others (2006), and ships with `pip install nitime`. Models are trained
on its first 8 s and scored on the last 2 s, in bins of 1 ms.
"""

from importlib.metadata import distribution

import matplotlib.pyplot as plt
import numpy as np

import volterrakit as vk

N_LAGS, N_TRAIN = 20, 8000

folder = distribution("nitime").locate_file("nitime/data")
envelope = np.loadtxt(folder / "grasshopper_stimulus1.txt")[:, 1]
sound = np.log(envelope.reshape(-1, 20).mean(axis=1))
spikes = np.zeros(len(sound))
spikes[np.loadtxt(folder / "grasshopper_spike_times1.txt", dtype=int) // 1000] = 1

# The neuron's own past is a second input. Its delay keeps the present spike out of sight.
both = np.column_stack([sound, spikes])
with_history = {"basis": [vk.Taps(N_LAGS), vk.Laguerre(5, pole=0.6)], "delay": [0, 1]}
models = [
    ("order 1", sound, vk.VolterraRegressor(1, n_lags=N_LAGS)),
    ("order 2", sound, vk.VolterraRegressor(2, n_lags=N_LAGS)),
    ("separable network", sound, vk.SeparableVolterraNetwork(n_lags=N_LAGS)),
    ("order 1, with spike history", both, vk.VolterraRegressor(1, **with_history)),
]

held_out, rate = spikes[N_TRAIN:], spikes[N_TRAIN:].mean()
print(f"{'model':28} {'bits per spike':>14} {'ROC area':>9}")
for name, x, model in models:
    classifier = vk.ThresholdClassifier(model).fit(x[:N_TRAIN], spikes[:N_TRAIN])
    p = classifier.predict_proba(x[N_TRAIN:], history=x[:N_TRAIN])
    # The log-likelihood gained over a constant rate.
    bits = np.log2(np.where(held_out, p[:, 1] / rate, p[:, 0] / (1 - rate))).sum() / held_out.sum()
    area = classifier.score(x[N_TRAIN:], held_out, history=x[:N_TRAIN])
    print(f"{name:28} {bits:14.2f} {area:9.3f}")

figure, axes = plt.subplot_mosaic("ab;cc", figsize=(10, 6), layout="constrained")
kernels, errors = classifier.model_.kernel(1, N_LAGS), classifier.model_.kernel_std(1, N_LAGS)
labels = ["log-odds per unit of log envelope", "log-odds per past spike"]
for index, (ax, label) in enumerate(zip([axes["a"], axes["b"]], labels, strict=True)):
    lags, kernel, band = index + np.arange(N_LAGS), kernels[index], 2 * errors[index]
    ax.plot(lags, kernel)
    ax.fill_between(lags, kernel - band, kernel + band, alpha=0.25)
    ax.axhline(0, color="k", linewidth=0.5)
    ax.set(xlabel="lag (ms)", ylabel=label, xticks=range(0, N_LAGS + 1, 5))
axes["c"].plot(p[:300, 1])
axes["c"].eventplot(np.flatnonzero(held_out[:300]), lineoffsets=1.08, linelengths=0.1, colors="k")
axes["c"].set(xlabel="held-out time (ms); ticks are the spikes", ylabel="probability of a spike")
figure.suptitle(f"{name}: kernels with two standard errors, and prediction")
figure.savefig("grasshopper.png", dpi=100)
