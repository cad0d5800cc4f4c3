"""ONNX's recurrent operators, with their default activations, as PyTorch's own."""

from typing import Any

import torch
from torch import Tensor

_LSTM_GATES, _GRU_GATES = (0, 2, 3, 1), (1, 0, 2)  # where ONNX keeps each of PyTorch's


def lstm(
    x: Tensor,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    *_peepholes: Tensor | None,
    **settings: Any,
) -> tuple[Tensor, ...]:
    """x is (steps, batch, features). Gives (steps, directions, batch, units), and the last states."""
    _require_plain(settings, lengths)
    states = [_state(x, recurrent, given) for given in (hidden, cell)]
    weights = _weights(kernel, recurrent, bias, _LSTM_GATES)
    outputs, *last = torch.lstm(x, states, weights, bias is not None, 1, 0.0, False, len(kernel) == 2, False)
    return _by_direction(outputs, len(kernel)), *last


def gru(
    x: Tensor,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **settings: Any,
) -> tuple[Tensor, ...]:
    _require_plain(settings | {"reset_before_linear": not linear_before_reset}, lengths)
    state, weights = _state(x, recurrent, hidden), _weights(kernel, recurrent, bias, _GRU_GATES)
    outputs, last = torch.gru(x, state, weights, bias is not None, 1, 0.0, False, len(kernel) == 2, False)
    return _by_direction(outputs, len(kernel)), last


def _require_plain(settings: dict[str, Any], lengths: Tensor | None) -> None:
    activations = {name.lower() for name in settings.get("activations", ())}
    unusual = [key for key in ("clip", "input_forget", "layout", "reset_before_linear") if settings.get(key)]
    unusual += ["activations"] * bool(activations - {b"sigmoid", b"tanh"})
    unusual += ["direction"] * (settings.get("direction") == "reverse") + ["sequence_lens"] * (lengths is not None)
    if unusual:
        raise NotImplementedError(f"{unusual[0]} is not supported")


def _state(x: Tensor, recurrent: Tensor, given: Tensor | None) -> Tensor:
    shape = len(recurrent), x.shape[1], recurrent.shape[2]
    return x.new_zeros(shape) if given is None else given.expand(shape).contiguous()


def _weights(kernel: Tensor, recurrent: Tensor, bias: Tensor | None, gates: tuple[int, ...]) -> list[Tensor]:
    weights = []
    for direction in range(len(kernel)):
        for stored in (kernel[direction], recurrent[direction], *(() if bias is None else bias[direction].chunk(2))):
            parts = stored.chunk(len(gates))
            weights.append(torch.cat([parts[gate] for gate in gates]))
    return weights


def _by_direction(outputs: Tensor, directions: int) -> Tensor:
    return torch.unflatten(outputs, 2, (directions, -1)).transpose(1, 2)
