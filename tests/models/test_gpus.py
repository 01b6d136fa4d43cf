"""Placing servers and the trainer on cards, and taking turns on them."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from evo2.core.errors import BadInput, Outage, Stopped
from evo2.core.locks import lock_file
from evo2.models import gpus
from evo2.models.gpus import GpuLease, trainer_gpus, visible_gpus
from support.vllm_program import FakePrograms
from support.waiting import until


@pytest.fixture
def programs(tmp_path, server, monkeypatch):
    monkeypatch.setattr(gpus, "cache_dir", lambda: tmp_path)
    return FakePrograms(tmp_path, server, monkeypatch)


@pytest.fixture
def lease(programs):
    with contextlib.ExitStack() as stack:
        yield lambda cards=1, vacate=lambda: None: stack.enter_context(
            contextlib.closing(GpuLease("executor", cards, vacate))
        )


def numbers(cards):
    return [card.index for card in cards]


@pytest.mark.parametrize(
    ("allowed", "seen"), [("2, 0", [0, 2]), ("GPU-1-", [1]), ("", []), ("-1", []), ("MIG-1234", [])]
)
def test_only_the_allowed_cards_are_seen(programs, monkeypatch, allowed, seen):
    programs.cards(79, 79, 79)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)
    assert numbers(visible_gpus()) == seen


def test_the_trainer_avoids_the_card_of_a_server_that_the_user_started(programs):
    programs.cards(6, 79, 20)
    assert numbers(trainer_gpus()) == [1]
    assert numbers(trainer_gpus(2)) == [1, 2]


def test_the_trainer_is_offered_the_servers_cards_after_the_idle_ones(programs, lease):
    programs.cards(73, 74, 79, 20)
    lease()
    assert [(card.index, card.free_gib) for card in trainer_gpus()] == [(1, 74), (0, 73), (2, 76)]


def test_the_cards_of_another_evo2_command_are_left_to_it_even_while_its_servers_sleep(programs, lease, tmp_path):
    programs.cards(79, 79)
    with lock_file(tmp_path / f"gpu-{visible_gpus()[1].uuid}.lock"):
        assert numbers(trainer_gpus()) == [0]
        with pytest.raises(Outage, match="needs 2 of the 2 GPUs, and other Evo2 commands leave 1"):
            lease(2).gpus()
        assert numbers(lease().gpus()) == [0]
    with pytest.raises(BadInput, match=r"executor\.gpus is 3, and 2 can be seen"):
        lease(3).gpus()


def test_no_card_ever_holds_two_leases_and_every_call_gets_its_turn(programs, lease):
    programs.cards(79, 79)
    cards, resident = visible_gpus(), set()
    wanted = {"left": cards[:1], "right": cards[1:], "both": cards, "left too": cards[:1]}
    leases = {name: lease(mine, lambda name=name: resident.discard(name)) for name, mine in wanted.items()}

    def work(name):
        with leases[name].turn():
            resident.add(name)
            time.sleep(0.001)
            now = set(resident)
        used = [card for each in now for card in wanted[each]]
        return name in now and len(used) == len(set(used))

    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(work, random.Random(0).choices(list(wanted), k=400)))


def test_a_call_that_stops_waiting_holds_no_one_up(programs, lease):
    programs.cards(79)
    first, second, stop = lease(), lease(), threading.Event()

    def check():
        if stop.is_set():
            raise Stopped

    with first.turn(), ThreadPoolExecutor() as pool:
        waiting = pool.submit(lambda: second.turn(check).__enter__())
        until(lambda: gpus._queue)
        stop.set()
        assert isinstance(waiting.exception(), Stopped)
        with first.turn(check):
            pass
