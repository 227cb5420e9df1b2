# SPDX-License-Identifier: MIT OR Apache-2.0
"""A training loop in miniature: train.py [BATCHES_AHEAD]. It needs no GPU and no package.

A loader thread fetches batches, and now and then has to open a new shard, which is slow.
"""

import ctypes
import queue
import sys
import threading
import time

STEPS = 100
SHARD_BATCHES = 30

end_step = ctypes.CDLL("./steps.so").end_step


def open_shard() -> None:
    time.sleep(0.3)  # Stands in for a network file system.


def load(batches: "queue.Queue[int]") -> None:
    for number in range(STEPS):
        if number % SHARD_BATCHES == SHARD_BATCHES - 1:
            open_shard()
        batches.put(number)


def next_batch(batches: "queue.Queue[int]") -> int:
    return batches.get()


def forward_and_backward(batch: int) -> None:
    sum(value * value for value in range(batch, batch + 20_000))
    time.sleep(0.03)  # Stands in for the wait for the GPU.


def train(ahead: int) -> None:
    batches: "queue.Queue[int]" = queue.Queue(ahead)
    threading.Thread(target=load, args=[batches], daemon=True).start()
    for _ in range(STEPS):
        forward_and_backward(next_batch(batches))
        end_step()


if __name__ == "__main__":
    train(int(sys.argv[1]) if len(sys.argv) > 1 else 1)
