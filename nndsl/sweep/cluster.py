"""Runs trials on a Dask cluster, whose workers need nndsl and none of the client's files."""

import asyncio
import logging
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass

from nndsl.data.notes import Note
from nndsl.errors import ZooError, extra
from nndsl.sweep.trials import Params, SweepConfig, TrialOutcome, attempt, lost_trial

with extra("dask"):
    from distributed import Client, Future, KilledWorker, WorkerPlugin, get_worker, wait

SECONDS_TO_CONNECT = 10
POLL_SECONDS = 1


@dataclass
class ConfigPlugin(WorkerPlugin):  # type: ignore[misc]
    """Carries the data: a plug-in goes to each worker once, also to a late one, while scattered data can be lost."""

    config: SweepConfig


def outcomes(
    config: SweepConfig, trials: Sequence[Params], address: str, name: str, note: Note
) -> Generator[TrialOutcome, None, None]:
    """Yields each trial as it ends. The data is stored under `name`, replacing what a killed run has left there."""
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        hint = "start one with `dask scheduler`, and give the address that it prints"
        raise ZooError(f"cannot reach a Dask scheduler at {address}: {error}", hint=hint) from None
    with client:
        try:
            client.register_plugin(ConfigPlugin(config), name)
            yield from _as_completed(client, deque(trials), name, note)
        except (OSError, CancelledError, RuntimeError):
            hint = "the same command goes on where it was"
            raise ZooError(f"lost the Dask scheduler at {address}", hint=hint) from None
        except (ImportError, AttributeError, KeyError, TypeError) as error:
            hint = "install the same versions of Python and nndsl on the scheduler and on each worker"
            raise ZooError(f"the cluster at {address} cannot run a trial: {error}", hint=hint) from None
        finally:
            with suppress(Exception):
                client.unregister_worker_plugin(name)


def _as_completed(client: Client, waiting: deque[Params], name: str, note: Note) -> Generator[TrialOutcome, None, None]:
    """Dask blames a worker's death on every task that it holds, so none is given more than it can run at once.

    A trial that is blamed, and may have had company on a worker with several threads, runs once more at the end, alone.
    """
    running: dict[Future, Params] = {}
    suspects = deque[Params]()
    had_room = True
    may_share = False
    is_alone = False
    while waiting or running or suspects:
        if not (waiting or running):
            waiting, suspects = suspects, waiting
            is_alone = True
        threads = client.nthreads().values()
        if had_room and not threads:
            note("the cluster has no worker; waiting for one")
        had_room = bool(threads)
        may_share |= max(threads, default=0) > 1
        while waiting and len(running) < (1 if is_alone else max(1, sum(threads))):
            params = waiting.popleft()
            running[client.submit(_attempt, name, params, pure=False)] = params
        with suppress(asyncio.TimeoutError):
            wait(list(running), POLL_SECONDS, "FIRST_COMPLETED")
        for future in [future for future in running if future.done()]:
            params = running.pop(future)
            try:
                yield future.result()
            except KilledWorker:
                if may_share and not is_alone:
                    suspects.append(params)
                else:
                    yield lost_trial(params)


def _attempt(name: str, params: Params) -> TrialOutcome:
    return attempt(get_worker().plugins[name].config, params)
