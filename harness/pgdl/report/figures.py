"""Scores with their intervals and the chance level, as figures for a paper."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pgdl.report.charts import Mark, Panel, SweepPanel
from pgdl.report.pictures import figure_files
from pgdl.report.table import one_line

_COLOURS = ("#1f5f8b", "#c2553a", "#3a8a5f", "#8a5fa8", "#b8860b", "#4aa3c7", "#c25a93")
_CHANCE, _CHANCE_BAND = "#566173", "#dde2e9"
_LONGEST_NAME = 56
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # names are not formulas
}


def figures(stem: str, panels: Sequence[Panel], sweeps: Sequence[SweepPanel], axis: str) -> dict[str, bytes]:
    """`stem`.pdf and .svg; and sweep.pdf and .svg, if there are sweeps."""
    with matplotlib.style.context(["default", _STYLE]):
        files = figure_files(stem, _scores_figure(panels, axis))
        return files | figure_files("sweep", _sweeps_figure(sweeps, axis)) if sweeps else files


def _scores_figure(panels: Sequence[Panel], axis: str) -> Figure:
    names = [_short(mark.name) for mark in panels[0].marks]
    across = min(len(panels), 3)
    width = 0.07 * max(map(len, names)) + (4.2 if across == 1 else 2.0 * across + 0.3)
    figure, all_axes = _grid(len(panels), across, width, 0.55 + 0.2 * len(names), sharex=True, sharey=True)
    for axes, panel in zip(all_axes, panels, strict=True):
        for row, mark in enumerate(panel.marks):
            if mark.score is None:
                axes.annotate(" no score", (0, row), va="center", color=_CHANCE, size=7)
        rows = np.arange(len(names))
        axes.barh(rows, _numbers(panel.marks, "chance_95"), height=1, color=_CHANCE_BAND, linewidth=0)
        axes.vlines(_numbers(panel.marks, "chance"), rows - 0.5, rows + 0.5, color=_CHANCE, linewidth=0.8)
        axes.hlines(rows, _numbers(panel.marks, "low"), _numbers(panel.marks, "high"), _COLOURS[0], linewidth=1.3)
        _dots(axes, _numbers(panel.marks, "score"), rows, panel.marks, _COLOURS[0])
        axes.set_title(_short(panel.title, max(28, 60 // across)))
        axes.tick_params(axis="x", labelbottom=True)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x", color="#eef1f5")
        axes.set_axisbelow(True)
    marks = [mark for panel in panels for mark in panel.marks]
    all_axes[0].set_yticks(range(len(names)), names)
    all_axes[0].set(xlim=(0, _axis_end(marks)), ylim=(len(names) - 0.5, -0.5))
    all_axes[(len(panels) - 1) // across * across].set_xlabel(axis, loc="left")
    _legend(figure, marks)
    return figure


def _sweeps_figure(sweeps: Sequence[SweepPanel], axis: str) -> Figure:
    across = min(len(sweeps), 3)
    figure, all_axes = _grid(len(sweeps), across, 4.8 if across == 1 else 2.8 * across, 2.8, sharey=True)
    for axes, sweep in zip(all_axes, sweeps, strict=True):
        order = np.argsort(sweep.positions)
        x = np.array(sweep.positions)[order]
        for number, curve in enumerate(sweep.curves):
            marks, colour = [curve.marks[index] for index in order], _COLOURS[number % len(_COLOURS)]
            axes.vlines(x, _numbers(marks, "low"), _numbers(marks, "high"), colour, linewidth=1.3, alpha=0.6)
            axes.plot(x, _numbers(marks, "score"), color=colour, linewidth=1.3, label=_short(curve.title))
            _dots(axes, x, _numbers(marks, "score"), marks, colour)
        first = [sweep.curves[0].marks[index] for index in order]
        axes.fill_between(x, 0, _numbers(first, "chance_95"), color=_CHANCE_BAND, linewidth=0, zorder=0)
        axes.plot(x, _numbers(first, "chance"), color=_CHANCE, linewidth=0.8)
        axes.set(xscale=sweep.scale, xlabel=_short(sweep.parameter), title=_short(sweep.title, 40))
        crowded = sum(map(len, sweep.values)) > 36
        axes.set_xticks(sweep.positions, [_short(value, 12) for value in sweep.values], rotation=90 * crowded)
        axes.minorticks_off()
        if len(sweep.curves) > 1 or sweep.curves[0].title:
            axes.legend()
    marks = [mark for sweep in sweeps for curve in sweep.curves for mark in curve.marks]
    all_axes[0].set(ylim=(0, _axis_end(marks)), ylabel=axis)
    _legend(figure, marks)
    return figure


def _grid(count: int, across: int, width: float, panel_height: float, **sharing: Any) -> tuple[Figure, list[Any]]:
    down = math.ceil(count / across)
    figure = Figure(figsize=(width, 0.6 + down * panel_height), layout="constrained")
    all_axes = list(figure.subplots(down, across, squeeze=False, **sharing).flat)
    for unused in all_axes[count:]:
        unused.remove()
    return figure, all_axes[:count]


def _dots(axes: Any, x: Any, y: Any, marks: Sequence[Mark], colour: str) -> None:
    faces = ["white" if mark.partial else colour for mark in marks]
    axes.scatter(x, y, s=20, facecolors=faces, edgecolors=colour, zorder=3, clip_on=False)


def _legend(figure: Figure, marks: Sequence[Mark]) -> None:
    keys: list[Any] = []
    if any(mark.low is not None for mark in marks):
        keys.append(Line2D([], [], color=_COLOURS[0], marker="o", markersize=4, label="score and 95% interval"))
    if any(mark.chance is not None for mark in marks):
        keys.append(Line2D([], [], color=_CHANCE, linewidth=0.8, label="chance"))
    if any(mark.chance_95 is not None for mark in marks):
        keys.append(Patch(color=_CHANCE_BAND, label="95% of chance scores"))
    if any(mark.partial for mark in marks):
        hollow: Any = {"marker": "o", "markersize": 4, "markerfacecolor": "white", "linestyle": ""}
        keys.append(Line2D([], [], color=_COLOURS[0], label="partial", **hollow))
    if keys:
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), fontsize=7, columnspacing=1.2)


def _numbers(marks: Sequence[Mark], field: str) -> Any:
    """NaN, which is not drawn, for a mark that has none."""
    return np.array([getattr(mark, field) for mark in marks], float)


def _axis_end(marks: Sequence[Mark]) -> float:
    return 1.04 * max(1.0, *(value or 0 for mark in marks for value in (mark.score, mark.high, mark.chance_95)))


def _short(text: str, longest: int = _LONGEST_NAME) -> str:
    text = one_line(text)
    return text if len(text) <= longest else f"{text[: longest // 3]}…{text[longest // 3 - longest + 1 :]}"
