"""What runs sample by sample on its own output: adaptive filters, and drawn spikes."""

import numpy as np
from scipy.special import expit
from scipy.stats import poisson


class Estimate:
    """With `forgetting` it is RLS, and otherwise NLMS."""

    def __init__(self, powers, forgetting, step):
        self.powers = powers
        self.forgetting = forgetting
        self.step = step
        self.weights = np.zeros(len(powers))
        self.scales = np.zeros(powers.shape[1])
        self.inverse = 1e4 * np.eye(len(powers))

    @property
    def gains(self):
        inverses = np.divide(1, self.scales, out=0 * self.scales, where=self.scales > 0)
        return np.prod(inverses**self.powers, axis=1)

    def hold(self, inverse):
        for k in range(len(inverse) if self.forgetting else 0):
            if inverse[k, k] > 1e6:
                inverse = inverse - np.outer(inverse[k], inverse[k]) / (inverse[k, k] + 1e4)
        self.inverse = inverse

    def follow(self, i, size):
        if size > 4 * (1024 if self.forgetting else 16) * self.scales[i]:
            self.scales[i] = size / 2
            read = self.powers[:, i] > 0
            self.weights[read] = self.inverse[read] = self.inverse[:, read] = 0
            self.inverse[read, read] = 1e4
        while size > 4 * self.scales[i]:
            self.scales[i] *= 2
            factors = 2.0 ** self.powers[:, i]
            self.weights *= factors
            self.hold(self.inverse * np.outer(factors, factors))

    def learn(self, row, outputs, target):
        for i, values in enumerate(outputs):
            for value in values:
                self.follow(i, abs(value))
        terms = row * self.gains
        prediction = terms @ self.weights
        if np.isnan(target):
            return prediction
        if self.forgetting:
            direction = self.inverse @ terms
            total = self.forgetting + direction @ terms
            self.weights += direction * (target - prediction) / total
            self.hold((self.inverse - np.outer(direction, direction) / total) / self.forgetting)
        else:
            self.weights += self.step * (target - prediction) * terms / (terms @ terms)
        return prediction


def adapt(rows, powers, sizes, y, forgetting, step, length=500):
    """Predictions, and the last coefficients. A round of the comparison has this `length`.

    `powers[k, i]` counts term k's factors from input i, and `sizes[n, i]` lists that input's basis
    outputs at sample n.
    """
    old = Estimate(powers, forgetting, step)
    faint = np.zeros(powers.shape[1])
    fresh = None
    predictions = []
    for row, outputs, target in zip(rows, sizes, y, strict=True):
        predictions.append(old.learn(row, outputs, target))
        faint = (faint + 1) * ([abs(values).max() for values in outputs] < old.scales / 2)
        if faint.max() <= length:
            fresh = None
            continue
        if fresh is None:
            fresh = Estimate(powers, forgetting, step)
            errors = []
        rival = fresh.learn(row, outputs, target)
        if not np.isnan(target):
            errors.append([target - predictions[-1], target - rival, target])
            if len(errors) > length and len(errors) % length == 0:
                squares = np.sum(np.square(errors[-length:]), axis=0)
                if squares[0] > 4 * squares[1] + 1e-6 * squares[2]:
                    old = fresh
                    faint[:] = 0
    return np.array(predictions), old.weights * old.gains


def draw(drive, kernel, limit, most_mean, uniforms):
    spikes, feedback = np.full(len(drive), np.nan), np.zeros(len(drive) + len(kernel))
    for n, (own, share) in enumerate(zip(drive, uniforms, strict=True)):
        if np.isnan(own):
            feedback[:] = 0
            continue
        feedback = np.minimum(feedback, 0) if feedback[n] > limit else feedback
        f = own + feedback[n]
        spikes[n] = (
            share > expit(-f)
            if most_mean is None
            else poisson.ppf(share, min(np.exp(f), most_mean))
        )
        feedback[n + 1 : n + 1 + len(kernel)] += spikes[n] * kernel
    return spikes
