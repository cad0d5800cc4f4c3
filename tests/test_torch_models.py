"""Live PyTorch modules, against their own outputs."""

import numpy as np
import pytest

import pgdl
from pgdl_measures import pnml

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from pgdl.backends import on_torch  # noqa: E402
from pgdl.importers.torch_models import blueprints  # noqa: E402


class Written(nn.Module):
    def __init__(self, forward, *parts):
        super().__init__()
        self.parts, self._forward = nn.ModuleList(parts), forward

    def forward(self, x):
        return self._forward(x, *self.parts)


def shortcut_with_zero_channels(x, convolution, head):
    x = convolution(x) + functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 1, 1))
    x = functional.avg_pool2d(x, x.size()[3])
    return head(x.view(x.size(0), -1))


def written_through_a_view(x, first, head):
    x = first(x)
    x[:, 0] = 0
    x += 1
    return head(x)


def steered_by_values(x, head):
    return head(x if x.isfinite().all() else x.nan_to_num())


def reflected():
    return nn.Conv2d(3, 6, (2, 3), (1, 2), 1, groups=3, padding_mode="reflect")


# Each: how to make it, its input shape, and its number of layers (None where we cannot see into it).
MODULES = {
    "zero channels": (
        lambda: Written(shortcut_with_zero_channels, nn.Conv2d(3, 5, 3, 2, 1), nn.Linear(5, 3)),
        (3, 8, 8),
        2,
    ),
    "even kernel": (
        lambda: nn.Sequential(nn.Conv2d(3, 4, 2, padding="same"), nn.Flatten(), nn.BatchNorm1d(80), nn.Linear(80, 3)),
        (3, 4, 5),
        2,
    ),
    "reflected": (
        lambda: nn.Sequential(reflected(), nn.PReLU(6), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(6, 3)),
        (3, 5, 6),
        2,
    ),
    "signal": (
        lambda: nn.Sequential(nn.Conv1d(2, 4, 3, dilation=2), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(20, 3)),
        (2, 9),
        2,
    ),
    "flat image": (
        lambda: nn.Sequential(nn.Flatten(), nn.utils.parametrizations.weight_norm(nn.Linear(75, 3))),
        (3, 5, 5),
        1,
    ),
    "squeezed": (
        lambda: Written(lambda x, conv: conv(x).mean((2, 3), True).squeeze().reshape(-1, 3), nn.Conv2d(1, 3, 3)),
        (1, 5, 5),
        1,
    ),
    "shared": (
        lambda: Written(lambda x, inner, head: head(inner(inner(x).relu_())), nn.Linear(4, 4), nn.Linear(4, 3)),
        (4,),
        2,
    ),
    "through a view": (lambda: Written(written_through_a_view, nn.Linear(4, 5), nn.Linear(5, 3)), (4,), 2),
    "positions first": (
        lambda: Written(
            lambda x, block, head: head(block(x.transpose(0, 1))[0]),
            nn.TransformerEncoderLayer(8, 2, 4),
            nn.Linear(8, 3),
        ),
        (5, 8),
        5,
    ),
    "windows": (lambda: timm.models.SwinTransformer(32, 4, 3, 3, "avg", 8, (2,), (2,), window_size=4), (3, 32, 32), 10),
    "vit": (
        lambda: timm.models.VisionTransformer(16, 8, num_classes=3, embed_dim=8, depth=1, num_heads=2),
        (3, 16, 16),
        6,
    ),
    "counted by len": (
        lambda: Written(lambda x, conv, head: head(conv(x).view(len(x), -1)), nn.Conv2d(1, 2, 3), nn.Linear(18, 3)),
        (1, 5, 5),
        2,
    ),
    "recurrent": (lambda: Written(lambda x, gru: gru(x)[0][:, -1], nn.GRU(4, 3, batch_first=True)), (5, 4), None),
    "steered by values": (lambda: Written(steered_by_values, nn.Linear(4, 3)), (4,), None),
}


@pytest.mark.parametrize("name", MODULES)
def test_logits_and_input_gradients(name):
    torch.manual_seed(0)
    make, shape, count = MODULES[name]
    module, x, y = make(), torch.randn(5, *shape, requires_grad=True), np.arange(5) % 3
    net = pgdl.Network(module, input_shape=shape)
    assert module.training
    logits = module.eval()(x)
    margins = logits[range(5), y] - logits.scatter(1, torch.tensor(y)[:, None], -np.inf).amax(1)
    slopes = torch.autograd.grad(margins.sum(), x)[0].flatten(1).norm(dim=1)
    ours = (x.movedim(1, -1) if net.inputs[0].channels_moved else x).detach().numpy()
    np.testing.assert_allclose(net.logits(ours), logits.detach(), atol=1e-5)
    np.testing.assert_allclose(net.logits(x.detach().numpy()[:1]), logits.detach()[:1], atol=1e-5)
    np.testing.assert_allclose(net.margin_gradients(pgdl.Data(ours, y), net.sites[0])[1], slopes, rtol=1e-3)
    if count is None:
        with pytest.raises(pgdl.Unsupported, match="cannot see into"):
            net.operator_norms()
        return
    assert len(net.layers) == count
    for trained in (1, count):
        features, tail = net.tail(trained)
        np.testing.assert_allclose(tail.logits(features(ours)), logits.detach(), atol=1e-5)
    assert np.isfinite(pnml.predict(net, pgdl.Data(ours, y), ours[:1], count, pnml.Tuning(1, 1e-4)).regret).all()


@pytest.mark.parametrize("end", [nn.Softmax(1), nn.LogSoftmax(1), Written(lambda z: z.exp() / z.exp().sum(1, True))])
def test_any_ending_gives_logits_in_the_network_and_in_its_model(end):
    module, x = nn.Sequential(nn.Linear(4, 3), end).half(), torch.randn(5, 4)
    net = pgdl.Network(module, input_shape=(4,))
    expected = module[0].float()(x).softmax(1).detach()
    np.testing.assert_allclose(torch.tensor(net.logits(x.numpy())).softmax(1), expected, atol=1e-6)
    np.testing.assert_allclose(net.model(x).softmax(1).detach(), expected, atol=1e-6)


def test_an_architecture_is_exported_once_and_never_mistaken_for_another(monkeypatch):
    exports, export = [], blueprints.Exported
    monkeypatch.setattr(blueprints, "Exported", lambda *arguments: exports.append(1) or export(*arguments))
    x = torch.randn(5, 7)
    for step in (torch.tanh, torch.tanh, torch.relu):
        module = Written(lambda x, first, head, step=step: head(step(first(x))), nn.Linear(7, 6), nn.Linear(6, 2))
        net, expected = pgdl.Network(module, input_shape=(7,)), module(x).detach()
        nn.init.zeros_(module.parts[0].weight)
        np.testing.assert_allclose(net.logits(x.numpy()), expected, atol=1e-6)
        np.testing.assert_allclose(net.model(x).detach(), expected, atol=1e-6)
    assert len(exports) == 2


def test_lookalikes_keep_their_own_statistics_and_constants():
    def of_frames(x, normalization, head):
        return head(normalization(x.reshape(-1, 4)).reshape(x.size(0), 8))

    x = torch.randn(5, 2, 4)
    for shift in (0, 1e-4):
        module = Written(of_frames, nn.BatchNorm1d(4), nn.Linear(8, 3)).eval()
        module.parts[0].running_mean += shift
        net = pgdl.Network(module, input_shape=(2, 4))
        np.testing.assert_allclose(net.logits(x.numpy()), module(x).detach(), atol=2e-6)

    class Renumbering(nn.Embedding):
        def forward(self, ids):
            return super().forward(self.numbers[ids]).mean(1)

    ids = torch.full((1, 4), 19)
    for last in (19, 1):
        module = Renumbering(20, 3)
        module.numbers = torch.tensor([*range(19), last])
        net = pgdl.Network(module, input_shape=(4,))
        np.testing.assert_allclose(net.logits(ids.numpy()), module(ids).detach(), atol=1e-6)


def of_packed_ids(ids, embedding, recurrent, head):
    packed = nn.utils.rnn.pack_padded_sequence(embedding(ids), (ids != 0).sum(1), True, enforce_sorted=False)
    return head(recurrent(packed)[1][-1]).squeeze(), None


def of_masked_ids(ids, embedding, encoder, head):
    states = encoder(embedding(ids), src_key_padding_mask=ids == 0)
    return head(states.mean(1)).squeeze(), states


@pytest.mark.parametrize("forward", [of_packed_ids, of_masked_ids])
def test_text_models_with_padding_and_a_second_output(forward):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 4, batch_first=True), 1)
    body = nn.GRU(8, 8) if forward is of_packed_ids else encoder
    module = Written(forward, nn.Embedding(20, 8), body, nn.Linear(8, 1))
    ids = torch.tensor([[3, 4, 5, 0, 0, 0], [9, 8, 7, 6, 5, 19]])
    net = pgdl.Network(module, input_shape=(6,))
    assert net.takes_tokens
    np.testing.assert_allclose(net.logits(ids.numpy())[:, 1], module.eval()(ids)[0].detach(), atol=1e-5)


def test_a_module_in_training_is_left_as_it_was_and_can_be_copied():
    class Merging(nn.Linear):
        def train(self, mode=True):
            if mode != self.training:
                self.bias.data += -1 if mode else 1
            return super().train(mode)

    module, x = nn.Sequential(Merging(4, 3), nn.Dropout().eval()), torch.randn(5, 4)
    module[0].register_forward_hook(lambda layer, _, output: setattr(module[1], "seen", [output]))
    before = module(x)
    net = pgdl.Network(module, input_shape=(4,))
    assert [part.training for part in module.modules()] == [True, True, False]
    np.testing.assert_allclose(module(x).detach(), before.detach(), atol=1e-6)
    np.testing.assert_allclose(net.logits(x.numpy()), before.detach() + 1, atol=1e-6)
    np.testing.assert_allclose(net.model(x).detach(), before.detach() + 1, atol=1e-6)


def test_three_grey_images_are_not_taken_for_one_in_colour():
    module = Written(lambda x, conv, head: head(conv(x).view(-1, 18)), nn.Conv2d(3, 2, 3), nn.Linear(18, 3))
    assert pgdl.Network(module, input_shape=(5, 5)).input_shape == (5, 5, 3)


def test_what_cannot_be_read_says_why():
    with pytest.raises(pgdl.InputError, match="Pass input_shape"):
        pgdl.Network(nn.Linear(4, 2))
    with pytest.raises(pgdl.InputError, match=r"does not run on inputs of shape \(5,\)"):
        pgdl.Network(nn.Linear(4, 2), input_shape=(5,))
    with pytest.raises(pgdl.Unsupported, match="cannot be read faithfully"):
        pgdl.Network(nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2, track_running_stats=False)), input_shape=(4,))


def test_large_products_have_the_derivatives_of_small_ones(monkeypatch):
    net = pgdl.Network(nn.Sequential(nn.Linear(7, 9), nn.Tanh(), nn.Flatten(), nn.Linear(45, 3)), input_shape=(5, 7))
    data, results = pgdl.Data(torch.randn(6, 5, 7).numpy(), np.arange(6) % 3), []
    for least in (2**24, 0):
        monkeypatch.setattr(on_torch, "_LEAST_PRODUCTS", least)
        results.append([*net.loss_gradients(data), *net.hessian_times(data, net.parameters)])
    for plain, fast in zip(*results, strict=True):
        np.testing.assert_allclose(fast, plain, atol=1e-6)


class Tabular(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(5, 2), nn.Linear(7, 3)

    def forward(self, categories, numbers):
        return self.head(torch.cat([self.table(categories).flatten(1), numbers], 1))


class InOneRow(Tabular):
    def forward(self, x):
        return super().forward(x[:, :2].long(), x[:, 2:])


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, steps, padding_mask):
        return self.head(self.encoder(steps, src_key_padding_mask=padding_mask)[:, 0])


@pytest.mark.parametrize("kind", [Tabular, InOneRow, Padded])
def test_each_input_gets_the_type_that_it_is_meant_to_have(kind):
    torch.manual_seed(0)
    categories, numbers = torch.randint(5, (6, 2)), torch.randn(6, 3)
    inputs = {
        Tabular: [categories, numbers],
        InOneRow: [torch.cat([categories, numbers], 1)],
        Padded: [torch.randn(6, 5, 4), torch.arange(5) > torch.arange(6)[:, None]],
    }[kind]
    module = kind().eval()
    net = pgdl.Network(module, input_shape=[tuple(x.shape[1:]) for x in inputs])
    arrays = [x.numpy() for x in inputs]
    np.testing.assert_allclose(net.logits(arrays if arrays[1:] else arrays[0]), module(*inputs).detach(), atol=1e-5)


def test_ids_that_the_module_casts_keep_their_vocabulary():
    module = Written(lambda x, table: table(x.long()).mean(1), nn.Embedding(9, 3))
    assert pgdl.Network(module, input_shape=(4,)).inputs[0].vocabulary == 9
