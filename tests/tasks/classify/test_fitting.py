"""The head, the calibration and the thresholds, against scikit-learn and known distributions."""

import numpy as np
import pytest
import torch
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss
from torch.nn import functional as F

from trainkit.tasks.classify import first_head, fitting
from trainkit.tasks.classify.scores import calibration_error


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_head_is_a_logistic_regression():
    features, labels = 5 + 3 * torch.randn(30, 4), torch.arange(30) % 3
    head = first_head.fit_head("single", features, F.one_hot(labels).float(), torch.zeros(3), torch.zeros(3))
    strength = 1 / (first_head.USUAL_PENALTY * features.var(0, correction=0).sum().item())
    expected = LogisticRegression(C=strength).fit(features, labels).predict_proba(features)
    assert (F.pad(features, (0, 1), value=1) @ head.T).softmax(1).numpy() == pytest.approx(expected, abs=0.02)


def test_calibration_undoes_overconfidence():
    true = 2 * torch.randn(4000, 4)
    labels = torch.multinomial(true.softmax(1), 1)[:, 0]
    given = "single", 3 * true, F.one_hot(labels).float(), torch.zeros(4)
    assert fitting.fit_calibration(*given).sharpness == pytest.approx(1 / 3, rel=0.05)
    assert fitting.calibrated_loss(*given) == pytest.approx(log_loss(labels, true.softmax(1)), rel=0.01)


def test_a_few_right_answers_do_not_prove_certainty():
    targets = torch.eye(2).repeat(4, 1)
    found = fitting.fit_calibration("single", targets, targets, torch.zeros(2))
    assert (found.sharpness * targets).softmax(1).max() < 0.96


def test_calibration_error_is_the_gap_in_a_calibration_curve():
    confidence, right = torch.rand(500).double().numpy(), (torch.rand(500) < 0.7).numpy()
    gaps = abs(np.subtract(*calibration_curve(right, confidence, n_bins=10, strategy="uniform")))
    expected = np.average(gaps, weights=np.histogram(confidence, 10, (0, 1))[0])
    assert calibration_error(confidence, right) == pytest.approx(expected)


def test_thresholds_come_near_the_best_on_new_data():
    scores = (1.5 * torch.randn(8000, 2) + torch.tensor([0, -3.5])).sigmoid()
    truths, scores = scores.bernoulli().bool().numpy(), scores.numpy()
    thresholds = fitting.fit_thresholds(scores[:4000], truths[:4000])

    def f1(threshold):
        return f1_score(truths[4000:], scores[4000:] >= threshold, average=None)

    best = np.max([f1(threshold) for threshold in np.arange(1, 10) / 10], axis=0)
    assert (f1(thresholds) > best - 0.03).all() and f1(thresholds)[1] > f1(0.5)[1] + 0.05
