"""Numba's simulator polls a block's threads in a loop, which takes most of its time. Here they wait on locks."""

import threading

import numpy as np
from numba.cuda.simulator.kernel import BlockManager, BlockThread


class WaitingThread(BlockThread):
    def run(self):
        super().run()
        self._manager.arrive(None)

    def syncthreads(self):
        (gate := threading.Lock()).acquire()
        self._manager.arrive(gate)
        gate.acquire()


class WaitingBlock(BlockManager):
    def run(self, place, *arguments):
        indexes = np.ndindex(*self._block_dim)
        threads = [WaitingThread(lambda: self._f(*arguments), self, place, index, self._debug) for index in indexes]
        self.lock, self.gates, self.running = threading.Lock(), [], len(threads)
        for action in (WaitingThread.start, WaitingThread.join):
            for thread in threads:
                action(thread)
        for error, traceback in (thread.exception for thread in threads if thread.exception):
            raise error.with_traceback(traceback)

    def arrive(self, gate):
        """A thread has come to the barrier or, with no gate, to its end. The last of them lets the others go on."""
        with self.lock:
            if gate:
                self.gates.append(gate)
            else:
                self.running -= 1
            if len(self.gates) == self.running:
                while self.gates:
                    self.gates.pop().release()
