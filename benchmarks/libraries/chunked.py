"""The chunked forms of two cells, which turn a recurrence into matrix products within each chunk of steps.

They follow Yang et al. (2024) for the delta rule, and Beck et al. (2024) for the mLSTM. Ports come as (batch, time,
head, width), and so does the result. `library` has the operators, and its `arrays` is `jax.numpy` or `torch`.
"""

import numpy as np


def _chunk_length(steps, width):
    """About a head's width, which balances the work within chunks against the work between them."""
    return min((n for n in range(1, steps + 1) if steps % n == 0), key=lambda n: abs(n - width))


def _in_chunks(x, length):
    """As (batch, chunk, head, step, width)."""
    return x.reshape(x.shape[0], -1, length, *x.shape[2:]).swapaxes(2, 3)


def _whole(x):
    x = x.swapaxes(2, 3)
    return x.reshape(x.shape[0], -1, *x.shape[3:])


def _empty_memory(library, k, v):
    return library.zeros(k, k.shape[2] * k.shape[4] * v.shape[4]).reshape(-1, k.shape[2], k.shape[4], v.shape[4])


def delta(library, q, k, v, rate):
    xp = library.arrays
    length = _chunk_length(*q.shape[1::2])
    k = k / xp.sqrt((k * k).sum(-1)[..., None] + 1e-6)
    q, k, v, rate = (_in_chunks(x, length) for x in (q, k, v, library.functions["sigmoid"](rate)))
    solved = library.solve_unit_lower((rate * k) @ k.swapaxes(3, 4), xp.concatenate([rate * k, rate * v], -1))

    def step(memory, chunk):
        q, k, solved, scores = chunk
        written = solved[..., k.shape[-1] :] - solved[..., : k.shape[-1]] @ memory
        return memory + k.swapaxes(2, 3) @ written, q @ memory + scores @ written

    fed = q, k, solved, xp.tril(q @ k.swapaxes(3, 4))
    return _whole(library.scan(step, _empty_memory(library, k, v), fed, False)[0])


def mlstm(library, q, k, v, i, f):
    """The stabiliser is a running maximum, and the normaliser one more column of the values."""
    xp = library.arrays
    length = _chunk_length(*q.shape[1::2])
    forgotten = xp.cumsum(-library.functions["softplus"](-f), 1)
    shift = library.running_maximum(i - forgotten).clip(0)
    floor = xp.exp(-forgotten - shift)
    k = k * xp.exp(i - forgotten - shift) / np.sqrt(k.shape[-1]).item()
    q, k, v, shift = (_in_chunks(x, length) for x in (q, k, xp.concatenate([v, xp.ones_like(i)], -1), shift))
    last = shift[..., -1:, :]
    before = xp.concatenate([xp.zeros_like(last[:, :1]), last[:, :-1]], 1)
    within = xp.tril(q @ k.swapaxes(3, 4) * xp.exp(xp.tril(shift.swapaxes(3, 4) - shift))) @ v

    def step(memory, chunk):
        q, added, decay = chunk
        return decay * memory + added, q @ memory

    fed = q * xp.exp(before - shift), (k * xp.exp(shift - last)).swapaxes(3, 4) @ v, xp.exp(before - last)
    total = _whole(within + library.scan(step, _empty_memory(library, k, v), fed, False)[0])
    return total[..., :-1] / xp.maximum(abs(total[..., -1:]), floor)


CHUNKED_FORMS = {"delta": delta, "mlstm": mlstm}
