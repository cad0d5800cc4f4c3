import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pgdl
from helpers import edit_json, run, write
from pgdl.importers.files import ModelFiles, find_models
from pgdl.importers.loading import load_network_for
from pgdl.network.fitting import conform

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")
from safetensors.torch import load_file, save_file  # noqa: E402

WORDS = ["a", "very", "good", "bad", "film", "café", ","]
TEXTS = [
    "A very good film",
    "bad, bad film",
    "good café",
    "a bad film, a very very bad film",
    "very good",
    "a bad café",
]
LABELS = ["positive", "negative"] * 3
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("pretrained")
    torch.manual_seed(0)
    resnet = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay={"input_size": (3, 32, 32)})
    timm.models._hub.save_for_hf(
        resnet, root / "timm", {"label_names": ["Sea lion", "dog", "cat"]}, safe_serialization=True
    )
    names = {0: "dog, hound", 1: "sea-lion", 2: "cat"}
    config = transformers.ViTConfig(**SMALL, image_size=16, patch_size=8, id2label=names, initializer_range=0.3)
    transformers.ViTForImageClassification(config).save_pretrained(root / "vit", max_shard_size="3KB")
    processor = {"image_processor_type": "ConvNextImageProcessor", "size": 16, "crop_pct": 0.8, "image_std": [1, 2, 3]}
    write(root / "vit" / "preprocessor_config.json", json.dumps(processor))
    names = {0: "POSITIVE", 1: "NEGATIVE"}
    config = transformers.BertConfig(**SMALL, vocab_size=12, id2label=names, initializer_range=0.5)
    transformers.BertForSequenceClassification(config).save_pretrained(root / "bert")
    write(root / "bert" / "vocab.txt", "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]))
    rng = np.random.default_rng(0)
    for number, name in enumerate(["cat", "dog", "sea_lion"] * 2):
        (root / "images" / name).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (20 + 7 * number, 50 - 3 * number, 3), np.uint8)
        Image.fromarray(pixels).convert("RGB" if number else "L").save(root / "images" / name / f"{number}.png")
    return root


def copied(saved, name, tmp_path):
    return shutil.copytree(saved / name, tmp_path / name)


def fitted(folder, data):
    net = load_network_for(folder, data)
    return net, conform(net, data)


def pictures(saved):
    return [Image.open(file).convert("RGB") for file in sorted((saved / "images").glob("*/*.png"))]


def test_timm_gets_class_folders_as_its_own_transform_gives_them(saved):
    model = timm.create_model(f"local-dir:{saved / 'timm'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = torch.stack([transform(image) for image in pictures(saved)])
    net, data = fitted(saved / "timm", pgdl.load_data(saved / "images"))
    np.testing.assert_array_equal(data.inputs[:], x.permute(0, 2, 3, 1))
    np.testing.assert_allclose(net.logits(data.inputs), model(x).detach(), atol=1e-5)
    assert data.y.tolist() == conform(net, data).y.tolist() == [2, 2, 1, 1, 0, 0]

    pixels = np.stack([np.array(image.resize((40, 36))) for image in pictures(saved)])
    expected = torch.stack([transform(Image.fromarray(one)) for one in pixels]).permute(0, 2, 3, 1)
    np.testing.assert_array_equal(conform(net, pgdl.load_data((pixels, data.y))).x, expected)
    prepared = pgdl.load_data((expected.numpy(), data.y))
    np.testing.assert_array_equal(conform(net, prepared).x, expected)
    overruled = conform(net, pgdl.load_data(saved / "images", classes="dog,cat,sea_lion", scale="0..1"))
    assert overruled.y.tolist() == [1, 1, 0, 0, 2, 2]
    assert overruled.x.min() >= 0


def test_timm_pools_as_the_saved_model_did(tmp_path):
    size = {"depth": 1, "img_size": 32}
    model, x = timm.create_model("test_vit", num_classes=3, global_pool="max", **size).eval(), torch.rand(2, 3, 32, 32)
    timm.models._hub.save_for_hf(model, tmp_path, model_args=size, safe_serialization=True)
    edit_json(tmp_path / "config.json", lambda config: config["model_args"].pop("global_pool", None))
    logits = pgdl.load_network(tmp_path, input_shape=(32, 32, 3)).logits(x.permute(0, 2, 3, 1).numpy())
    np.testing.assert_allclose(logits, model(x).detach(), atol=1e-5)


def test_a_sharded_snapshot_in_the_hubs_cache(saved, tmp_path):
    repository = tmp_path / "models--some--vit"
    snapshot, blobs = repository / "snapshots" / "abc", shutil.copytree(saved / "vit", repository / "blobs")
    snapshot.mkdir(parents=True)
    for number, file in enumerate(list(blobs.iterdir())):
        (snapshot / file.name).symlink_to(f"../../blobs/{file.rename(blobs / str(number)).name}")
    assert find_models([tmp_path]) == {"some/vit": snapshot}
    assert set(ModelFiles.at(snapshot).paths) == set(snapshot.iterdir())
    net, data = fitted(snapshot, pgdl.load_data(saved / "images"))
    inputs = transformers.AutoImageProcessor.from_pretrained(snapshot)(pictures(saved), return_tensors="pt")
    expected = transformers.AutoModelForImageClassification.from_pretrained(snapshot)(**inputs).logits
    np.testing.assert_allclose(net.logits(data.inputs), expected.detach(), atol=1e-5)
    assert data.y.tolist() == [2, 2, 0, 0, 1, 1]


@pytest.mark.parametrize("columns", [{"sentence": TEXTS}, {"premise": TEXTS, "hypothesis": TEXTS[::-1]}])
def test_raw_text_is_tokenized_as_transformers_does_it(saved, tmp_path, columns):
    pd.DataFrame({"idx": range(6), **columns, "label": LABELS}).to_csv(tmp_path / "d.csv", index=False)
    net, data = fitted(saved / "bert", pgdl.load_data(tmp_path / "d.csv"))
    tokens = transformers.AutoTokenizer.from_pretrained(saved / "bert")(
        *columns.values(), padding=True, return_tensors="pt"
    )
    expected = transformers.AutoModelForSequenceClassification.from_pretrained(saved / "bert")(**tokens).logits
    np.testing.assert_allclose(net.logits(data.inputs), expected.detach(), atol=1e-5)
    assert net.inputs[0].shape == (16,)
    assert (data.kind, data.y.tolist()) == ("tokens", [0, 1] * 3)


ENDS_AT_SEP = {"eos_token_id": 3, "decoder_start_token_id": 0}


@pytest.mark.parametrize(
    ("family", "config"),
    [("gpt2", {"pad_token_id": 4}), ("t5", {"pad_token_id": 0, "d_ff": 8, "d_kv": 4, **ENDS_AT_SEP})],
)
def test_padding_does_not_change_a_decoders_logits(saved, tmp_path, family, config):
    config = transformers.AutoConfig.for_model(family, **SMALL, **config, vocab_size=12, initializer_range=0.5)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(saved / "bert", padding_side="left")
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    net, data = fitted(tmp_path, pgdl.load_data((TEXTS, LABELS)))
    alone = [model(tokenizer(text, return_tensors="pt").input_ids).logits.detach() for text in TEXTS]
    np.testing.assert_allclose(net.logits(data.inputs), torch.cat(alone), atol=1e-5)


def test_an_image_processor_under_its_old_name(saved, tmp_path):
    folder, images = copied(saved, "vit", tmp_path), pgdl.load_data(saved / "images")
    edit_json(folder / "preprocessor_config.json", lambda s: s.update(image_processor_type="ConvNextFeatureExtractor"))
    np.testing.assert_array_equal(fitted(folder, images)[1].x, fitted(saved / "vit", images)[1].x)


def test_rank_and_pnml_say_what_was_declared(saved, tmp_path):
    pd.DataFrame({"text": TEXTS * 3, "mood": LABELS * 3}).to_csv(train := tmp_path / "d.csv", index=False)
    result = run("rank", saved / "bert", "--train", train, "--label", "mood", "-m", "parameter-count", "--debug")
    said = " ".join(result.stdout.split())
    assert result.exit_code == 0, result.output
    assert "the model's own tokenizer" in said
    assert "by the model's own names, 0 = positive, 1 = negative" in said
    other = write(tmp_path / "new.csv", "text\ngood, good film\n" + "very " * 30 + "bad\n")
    result = run(
        "pnml", "predict", saved / "bert", "--train", train, "--label", "mood", "--inputs", other, "--analytic"
    )
    assert result.exit_code == 0, result.output


def test_tables_that_are_not_plainly_text(saved):
    with pytest.raises(pgdl.InputError, match="leave out any others with --ignore"):
        pgdl.load_data(pd.DataFrame({"text": TEXTS, "stars": range(6), "label": LABELS}))
    with pytest.raises(pgdl.InputError, match="takes images"):
        load_network_for(saved / "timm", pgdl.load_data((TEXTS, LABELS)))


def test_names_that_only_partly_agree_are_refused(saved):
    data = pgdl.load_data((np.zeros((3, 8, 8, 3), np.uint8), np.array(["cat", "dog", "seal"])))
    with pytest.raises(pgdl.InputError, match="none of them is just 'seal'"):
        pgdl.load_network(saved / "timm").origin.declared.outputs_for(data)


def without(part):
    return lambda weights: {name: tensor for name, tensor in weights.items() if part not in name}


@pytest.mark.parametrize(
    ("name", "config", "change", "message"),
    [
        ("bert", {"auto_map": {"AutoModel": "canary.Model"}}, None, "code of its own"),
        ("bert", {"quantization_config": {"quant_method": "gptq"}}, None, "quantized"),
        ("bert", {"architectures": ["BertForMaskedLM"]}, None, "no classifier"),
        ("bert", {"model_type": "unheard"}, None, "no image or text classifier"),
        ("bert", {"num_hidden_layers": 0}, None, "also hold"),
        ("bert", {"num_hidden_layers": 10**9}, None, "far larger"),
        ("bert", {"intermediate_size": 9}, None, "other shapes"),
        ("bert", {}, without("classifier"), "lack classifier"),
        ("timm", {}, without("fc."), "lack fc"),
        ("timm", {"num_classes": 0}, without("fc."), "no classifier"),
        ("timm", {"model_args": {"num_classes": 4}}, None, "other shapes"),
        ("timm", {"model_args": {"num_classes": 10**6}}, None, "far larger"),
        ("timm", {"architecture": "local-dir:elsewhere"}, None, "no architecture"),
        ("timm", {"model_args": {"checkpoint_path": "other.pt"}}, None, "open other files"),
        ("timm", {"model_args": {"pretrained": True}}, None, "open other files"),
    ],
)
def test_a_bad_folder_is_refused(saved, tmp_path, monkeypatch, name, config, change, message):
    folder = copied(saved, name, tmp_path)
    monkeypatch.syspath_prepend(write(folder / "canary.py", "").parent)
    edit_json(folder / "config.json", lambda document: document.update(config))
    if change:
        save_file(change(load_file(saved / name / "model.safetensors")), folder / "model.safetensors")
    with pytest.raises(pgdl.InputError, match=message):
        pgdl.load_network(folder)
    assert "canary" not in sys.modules


def test_keys_that_name_other_files_or_kernels_have_no_effect(saved, tmp_path):
    other = str(write(tmp_path / "other.txt", "not what it should be"))
    bert, resnet = copied(saved, "bert", tmp_path), copied(saved, "timm", tmp_path)
    steering = {"attn_implementation": "absent/kernel", "_attn_implementation": "absent/kernel", "gguf_file": other}
    edit_json(bert / "config.json", lambda config: config.update(steering, transformers_weights=other))
    write(bert / "tokenizer_config.json", json.dumps(dict.fromkeys(["vocab", "vocab_file", "tokenizer_file"], other)))
    write(bert / "adapter_config.json", json.dumps({"base_model_name_or_path": other}))
    edit_json(resnet / "config.json", lambda config: config["pretrained_cfg"].update(file=other, custom_load=True))
    for folder, data in ((bert, pgdl.load_data((TEXTS, LABELS))), (resnet, pgdl.load_data(saved / "images"))):
        (net, fed), (clean, clean_fed) = fitted(folder, data), fitted(saved / folder.name, data)
        np.testing.assert_array_equal(net.logits(fed.inputs), clean.logits(clean_fed.inputs))


def test_shards_stay_in_the_folder(saved, tmp_path):
    folder = copied(saved, "vit", tmp_path)
    edit_json(folder / "model.safetensors.index.json", lambda index: index["weight_map"].update(w="../w.safetensors"))
    with pytest.raises(pgdl.InputError, match="outside the model's folder"):
        pgdl.load_network(folder)


def test_pickled_weights_need_a_loader_and_keep_their_tokenizer(saved, tmp_path):
    folder, data = copied(saved, "bert", tmp_path), pgdl.load_data((TEXTS, LABELS))
    torch.save(load_file(saved / "bert" / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(pgdl.InputError, match="are a pickle") as refusal:
        pgdl.load_network(folder)
    loader = write(tmp_path / "load.py", str(refusal.value).partition("\n")[2])
    net, (clean, fed) = load_network_for(folder, data, f"{loader}:load"), fitted(saved / "bert", data)
    np.testing.assert_allclose(net.logits(conform(net, data).inputs), clean.logits(fed.inputs), atol=1e-5)


def test_without_the_extra_the_message_names_it(saved, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for path in (saved / "bert", saved / "timm", write(tmp_path / "m.onnx", "")):
        assert ModelFiles.at(path).backend is None
        with pytest.raises(pgdl.InputError, match=r"pgdl\[torch\]"):
            pgdl.load_network(path)
