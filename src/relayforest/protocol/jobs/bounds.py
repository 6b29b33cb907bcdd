"""The most work that a job with noise may ask of a site. More would only serve a timing attack."""

import hashlib
from collections.abc import Iterator

import numpy as np

from relayforest.errors import Refusal
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_NOISY_DEPTH, MAX_NOISY_QUESTIONS, MAX_NOISY_SPLITS
from relayforest.packing import pack, unpack
from relayforest.protocol.jobs.job import Job
from relayforest.protocol.masks.masked import Masked
from relayforest.protocol.messages import Request
from relayforest.protocol.row_sums import digest_at
from relayforest.protocol.side_by_side import parts_of
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch
from relayforest.trees.nodes import NotOnLeaf, Trees


def require_bounded(site: Site, job: Job, request: Request) -> None:
    """Refuse a request that is too large, or one too many, before any row is read."""
    if job.terms.budget is None:
        return
    n_trees = job.settings.max_estimators if job.settings.n_estimators == "auto" else job.settings.n_trees
    for model in _models(request):
        if (
            len(model.trees) > max(n_trees, 1)
            or model.trees.sizes.max(initial=0) > MAX_NOISY_SPLITS
            or _is_too_deep(model)
        ):
            raise Refusal(
                f"The job has up to {n_trees:,} trees, each of up to {MAX_NOISY_SPLITS:,} splits and "
                f"{MAX_NOISY_DEPTH} levels, and the coordinator sent more."
            )
        if isinstance(model, Batch) and len(model.updates) > MAX_NOISY_QUESTIONS:
            raise Refusal("The coordinator sent more steps than a fit with noise takes.")
    for part in parts_of(request):
        _count_question(site, part)


def _models(value: object) -> Iterator[Batch | Forest]:
    if isinstance(value, Batch | Forest):
        yield value
    elif isinstance(value, Request):
        for field in value.__struct_fields__:
            yield from _models(getattr(value, field))
    elif isinstance(value, tuple) and value and isinstance(value[0], Request | Forest):
        for part in value:
            yield from _models(part)


def _is_too_deep(model: Batch | Forest) -> bool:
    if isinstance(model, Batch):  # its trees take no split below their plan's depth
        return (model.plan.settings.max_depth or np.inf) > MAX_NOISY_DEPTH
    trees = model.trees
    try:
        Trees(len(trees), trees.layout.width, MAX_NOISY_DEPTH).extend(np.arange(len(trees)), trees.splits())
    except NotOnLeaf:
        return True
    return False


def _count_question(site: Site, request: Request) -> None:
    """A repeated request does not count again, and nor does another part of a long sum."""
    question, sites = (request.counts, request.sites) if isinstance(request, Masked) else (request, ())
    mark = hashlib.sha256(pack((digest_at(site, question), sites, repr(request.held_out)))).digest()[:16]
    if mark in (asked := unpack(site.account.recall("questions") or pack([]), list[bytes])):
        return
    if len(asked) >= MAX_NOISY_QUESTIONS * (1 + len(site.terms.folds)):
        raise Refusal(f"A job with noise asks up to {MAX_NOISY_QUESTIONS} questions for each training, and no more.")
    site.account.note("questions", pack([*asked, mark]))
