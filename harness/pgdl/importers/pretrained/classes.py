"""The names by which a model's outputs are known."""

from typing import Any

_IMAGENET_CLASSES = 1000


def class_names(labels: Any, count: int | None = None) -> tuple[tuple[str, ...], ...]:
    """From a list, or a dict by index. A label such as "tench, Tinca tinca" gives each of its parts too.

    ImageNet's classes are also known by their WordNet ids, after which its folders are named. timm leaves their names
    out of its configs, so a model with 1,000 outputs and no names is taken to have them.
    """
    if isinstance(labels, dict):
        labels = [labels.get(str(index), "") for index in range(len(labels))]
    names = [str(label) for label in labels or []]
    is_imagenet = len(names) == _IMAGENET_CLASSES and names[0].startswith(("tench", "n01440764"))
    if is_imagenet or (not names and count == _IMAGENET_CLASSES):
        from timm.data import ImageNetInfo

        imagenet = ImageNetInfo("imagenet-1k")
        described = [(one, imagenet.label_name_to_description(one, detailed=False)) for one in imagenet.label_names()]
        return tuple((words.split(",")[0], words, *words.split(","), one) for one, words in described)
    return tuple((name, *name.split(",")) for name in names)
