"""Microseconds for one Thompson choice in each library, as JSON. Takes the numbers of items."""

import json
import sys
import timeit

import numpy as np
from bayesianbandits import Agent, Arm, DirichletClassifier, ThompsonSampling
from mabwiser.mab import MAB, LearningPolicy
from river import bandit, proba


def river(arms, rewards):
    policy = bandit.ThompsonSampling(reward_obj=proba.Beta(), seed=0)
    for arm in arms:
        for reward in rewards:
            policy.update(arm, bool(reward))
    return lambda: policy.pull(arms)


def mabwiser(arms, rewards):
    policy = MAB(arms, LearningPolicy.ThompsonSampling())
    policy.fit([arm for arm in arms for _ in rewards], rewards * len(arms))
    return policy.predict


def bayesianbandits(arms, rewards):
    def learner():
        return DirichletClassifier({0: 1.0 + rewards.count(0), 1: 1.0 + rewards.count(1)})

    def chance_of_one(samples):
        return np.asarray(samples)[..., 1]

    return Agent([Arm(arm, chance_of_one, learner()) for arm in arms], ThompsonSampling()).pull


def microseconds(choose):
    timer = timeit.Timer(choose)
    calls = timer.autorange()[0]
    return float(np.median(timer.repeat(5, calls))) / calls * 1e6


results = {
    library.__name__: [
        microseconds(library([f"item-{n}" for n in range(int(size))], [1] * 5 + [0] * 95))
        for size in sys.argv[1:]
    ]
    for library in (river, mabwiser, bayesianbandits)
}
print(json.dumps(results))
