"""How often 95% bands hold on the default basis, without and with `BASIS_DOUBT`."""

import numpy as np
from scipy.signal import freqz, lfilter

import volterrakit as vk
from volterrakit.linear.solution import BASIS_DOUBT

FREQS = np.geomspace(0.002, 0.3, 12)
SYSTEMS = {
    "damped": ([0, 0.2, 0.1], [1, -1.4, 0.6]),
    "one pole": ([0.3], [1, -0.7]),
    "two poles": ([0, 0.05], np.poly([0.9, 0.5])),
    "ringing": ([0.2], [1, -1.6, 0.9]),
    "finite": (np.hanning(14) / 4, [1]),
    "long tail": (0.3 / (1 + np.arange(80)) ** 1.2, [1]),
}


def standard_scores(b, a, noise_pole):
    """The errors of responses and of predictions over their standard errors, in 30 fits."""
    rng = np.random.default_rng(7)
    x_test = rng.normal(size=400)
    _, response = freqz(b, a, FREQS, fs=1)
    of_responses = []
    of_predictions = []
    for _ in range(30):
        x = rng.normal(size=1500)
        noise = lfilter([1], [1, -noise_pole], rng.normal(size=1500))
        model = vk.VolterraRegressor(1).fit(x, lfilter(b, a, x) + 0.3 * noise / noise.std())
        missed = abs(model.frequency_response(1, FREQS) - response)
        of_responses.append(missed / model.frequency_response_std(1, FREQS))
        y_hat, std = model.predict(x_test, return_std=True)
        of_predictions.append((abs(y_hat - lfilter(b, a, x_test)) / std)[150:])
    return np.array(of_responses), np.array(of_predictions)


if __name__ == "__main__":
    print("system     noise's pole  responses     predictions")
    for name, system in SYSTEMS.items():
        for pole in (0, 0.9):
            cells = []
            for scores in standard_scores(*system, pole):
                without = np.mean(scores * np.sqrt(BASIS_DOUBT) < 1.96)
                cells.append(f"{without:.2f} -> {np.mean(scores < 1.96):.2f}")
            print(f"{name:10} {pole:<12}", *cells, sep="  ")
