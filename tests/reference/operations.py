"""A step's operations in NumPy, one sample at a time."""

from itertools import combinations_with_replacement

import numpy as np

from reference.state_space import curve


def run(step, x):
    values, memory, outputs = step.values(), {}, []
    for sample in x:
        now = {}
        for value in values:
            arguments = [now[argument] for argument in value.arguments]
            now[value] = np.atleast_1d(evaluate(value, arguments, sample, memory.get(value)))
            assert now[value].shape == (value.size,)
        memory = {value: now[value.following or value] for value in values}
        outputs.append(now[step.y])
    return np.array(outputs)


def evaluate(value, arguments, sample, before):
    table = value.table
    match value.operation:
        case "input":
            return sample
        case "constant":
            return table
        case "state":
            return table if before is None else before
        case "past":
            return np.r_[arguments[0], np.full(value.size, table) if before is None else before][
                :-1
            ]
        case "take":
            return arguments[0][table]
        case "join":
            return np.concatenate(arguments)
        case "product":
            return table @ arguments[0]
        case "form":
            tuples = combinations_with_replacement(arguments[0], value.degree)
            return table @ np.prod(list(tuples), axis=1)
        case "spline":
            return curve(table, arguments[0][0])
    return getattr(np, value.operation)(*arguments)
