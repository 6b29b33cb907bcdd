"""NVFlare's sleeps are shortened only where a start waits on them."""

import inspect
import time
from importlib import import_module

import pytest

from relayforest.runtime.network.engine import polling

SHORTENED = polling._AT_ANY | polling._AT_A_SITE | polling._AT_THE_SERVER


@pytest.mark.parametrize("name", SHORTENED)
def test_each_listed_module_sleeps_through_the_module_time(name):
    pytest.importorskip("nvflare")
    module = import_module(f"nvflare.{name}")
    assert module.time is time
    assert "time.sleep(" in inspect.getsource(module)


def test_a_pause_grows_with_the_wait_up_to_nvflares_own_and_begins_anew_on_waking(monkeypatch):
    clock, pauses = polling.Clock(1.0), []
    for now in 100, 104, 1000:
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        pauses.append(clock.pause())
    polling.wake()
    assert [*pauses, clock.pause()] == pytest.approx([0.02, 0.22, 1.0, 0.02])


def test_a_sleep_of_another_length_is_left_as_it_is(monkeypatch):
    monkeypatch.setattr(time, "sleep", (slept := []).append)
    polling.Clock(0.5).sleep(10)
    assert slept == [10]
