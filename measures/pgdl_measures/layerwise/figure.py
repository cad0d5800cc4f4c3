"""The table by layer as a figure: a panel for each term, and a line for each model."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_TITLES = {
    "noise": "Response to noise (ln β)",
    "operator": "Operator norm",
    "frobenius": "Frobenius norm",
    "moved": "Distance from initial weights",
    "alpha": "Power-law exponent α",  # noqa: RUF001
    "margin": "Relative margin, 10th percentile",
}
_MOST_NAMED = 12  # more layers than this are shown by number


def plot_layers(table: "pd.DataFrame") -> Any:
    """A Matplotlib figure of what `by_layer` gives, or of several such tables joined with a column "model"."""
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    terms = [term for term in _TITLES if table[term].notna().any()]
    models = dict(list(table.groupby("model", sort=False))) if "model" in table else {"": table}
    names = {tuple(rows["layer"]) for rows in models.values()}
    with matplotlib.style.context(["default", {"font.size": 8, "text.parse_math": False}]):
        figure = Figure(figsize=(8, 5), layout="constrained")
        for number, term in enumerate(terms, 1):
            axes = figure.add_subplot(2, 3, number)
            lines = [
                axes.plot(range(1, len(rows) + 1), rows[term], marker="o", markersize=3)[0] for rows in models.values()
            ]
            axes.set(title=_TITLES[term], xlim=(0.5, max(map(len, names)) + 0.5))
            axes.spines[["top", "right"]].set_visible(False)
            if len(names) == 1 and len(shared := next(iter(names))) <= _MOST_NAMED:
                axes.set_xticks(range(1, len(shared) + 1), [name[-16:] for name in shared], rotation=45, ha="right")
            else:
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
                axes.set_xlabel("layer")
        if len(models) > 1:
            labels = [str(name)[-40:] for name in models]
            figure.legend(lines, labels, loc="outside lower center", ncols=min(len(models), 3), frameon=False)
    return figure
