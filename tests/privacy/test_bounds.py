"""A job with noise asks for no more work than an honest one needs."""

import dataclasses
from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
from direct_federation import DirectFederation
from guarded_sites import AddAges, dealt, patients
from msgspec.structs import replace

from relayforest.errors import Refusal
from relayforest.limits import MAX_NOISY_DEPTH, MAX_NOISY_QUESTIONS, MAX_NOISY_SPLITS
from relayforest.protocol.evaluation.scores import Score, ScoreAlone
from relayforest.protocol.jobs.bounds import require_bounded
from relayforest.protocol.jobs.forests import HandOver, TrainingJob
from relayforest.protocol.masks.masked import Masked
from relayforest.protocol.policy import Policy
from relayforest.protocol.pool import POOL
from relayforest.protocol.row_sums import Noise
from relayforest.protocol.site import Site
from relayforest.protocol.together import SumsAtOnce
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.protocol.wire.codec import RequestWriter
from relayforest.runtime.local import train
from relayforest.runtime.parties import site_run
from relayforest.runtime.parties.envelopes import Answer, Ask, Refused, seal, unseal
from relayforest.settings import Settings
from relayforest.trees.nodes import Extension, Trees

PARTS, GIVEN = dealt(*patients(3000), 3)
JOB = TrainingJob("label", Settings(4), tuple(PARTS))


@cache
def honest():
    """A model, and one of the last requests that made it."""
    asked = []
    forest = train(PARTS, JOB.settings, GIVEN, watch=lambda requests, _: asked.append(requests.get(POOL)))
    return forest, [one.counts for one in asked if isinstance(getattr(one, "counts", None), SumsAtOnce)][-1]


def admit(*requests, job=JOB):
    site = Site("a", PARTS["a"], Policy(), b"", terms=job.terms)
    for request in requests:
        require_bounded(site, job, request)


def grown(nodes, max_depth=None):
    """One tree, with a split at each of these nodes."""
    splits = np.zeros((len(nodes), honest()[0].trees.layout.width), np.int32)
    splits[:, 0] = nodes
    trees = Trees(1, splits.shape[1], max_depth)
    trees.extend(np.arange(1), Extension(np.array([len(nodes)]), splits))
    return trees


def with_batch(request, **changes):
    return replace(
        request, parts=tuple(replace(one, batch=dataclasses.replace(one.batch, **changes)) for one in request.parts)
    )


def test_a_model_is_as_deep_and_large_as_an_honest_one_can_be_in_whatever_request_it_comes():
    forest = honest()[0]
    for nodes, is_allowed in [
        (2 * np.arange(MAX_NOISY_DEPTH), True),
        (2 * np.arange(MAX_NOISY_DEPTH + 1), False),
        (np.arange(MAX_NOISY_SPLITS), True),
        (np.arange(MAX_NOISY_SPLITS + 1), False),
    ]:
        model = dataclasses.replace(forest, trees=grown(nodes))
        score = Score((forest, model), 3)
        for request in HandOver(model), score, ScoreAlone(score), Masked(score, JOB.sites, 64, 0, 1, {}):
            with nullcontext() if is_allowed else pytest.raises(Refusal, match="the coordinator sent more"):
                admit(request)


def test_the_trees_in_a_sum_keep_to_the_same_bounds():
    request = honest()[1]
    batch = request.parts[0].batch
    admit(request)
    for changes in [
        {"plan": replace(batch.plan, settings=JOB.settings)},
        {"trees": grown(np.arange(MAX_NOISY_SPLITS + 1))},
        {"trees": Trees(5, batch.trees.layout.width)},
        {"updates": batch.updates * MAX_NOISY_QUESTIONS},
    ]:
        with pytest.raises(Refusal, match="coordinator sent more"):
            admit(with_batch(request, **changes))


def test_a_real_site_answers_only_so_many_questions_and_a_repeat_is_none(tmp_path, monkeypatch):
    monkeypatch.setattr(site_run, "ALLOWED", (*ALLOWED, AddAges))
    site, job = DirectFederation(tmp_path).sites["a"], TrainingJob("outcome", Settings(), ("a",), masked=False)

    def ask(step, deviation):
        request = RequestWriter().write(AddAges(noise=Noise(deviation), largest=100.0))
        return unseal(site.respond(seal(Ask("0" * 16, step, request, None if step else job))), Answer | Refused, "a")

    assert all(isinstance(ask(step, 100.0 + step), Answer) for step in range(MAX_NOISY_QUESTIONS))
    assert isinstance(ask(MAX_NOISY_QUESTIONS, 100.0), Answer)
    assert "questions for each training" in ask(MAX_NOISY_QUESTIONS + 1, 99.0).reason
