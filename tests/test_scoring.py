import itertools
import json
import math
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgdl
import random_search
from helpers import ROOT, write
from intervals import coverage, simulate
from pgdl.scoring.binning import with_bins
from pgdl.scoring.cmi import Scorer
from pgdl.scoring.correlations import kendall_tau, robust_sign_error, tau_by_hyperparameter
from pgdl.scoring.reference import Reference
from pgdl.scoring.score import TaskScorer
from pgdl.tasks.reference import read_reference


def reference_for(grid, gaps, test_size=10_000):
    grid, count = np.array(grid).reshape(len(gaps), -1), len(gaps)
    columns = {f"h{i}": list(map(str, column)) for i, column in enumerate(grid.T)}
    return Reference(
        tuple(map(str, range(count))), columns, np.ones(count), 1 - np.array(gaps), np.full(count, test_size)
    )


def full_grid(*levels):
    return np.array(list(itertools.product(*map(range, levels))))


def plain_cmi(groups, gaps, values, mirrored, continuous=(), pairs=None):
    def table_of(i, j):
        return groups[i], groups[j], *(np.sign(setting[i] - setting[j]) for setting in continuous)

    tables = defaultdict(Counter)
    for i, j in pairs or itertools.product(range(len(gaps)), repeat=2):
        if i == j and len(continuous):
            continue
        outcome = gaps[i] > gaps[j], values[i] > values[j]
        tables[table_of(i, j)][outcome] += 1
        if mirrored:
            tables[table_of(j, i)][not outcome[0], not outcome[1]] += 1
    information = entropy = 0
    for table in tables.values():
        total = table.total()
        for (g, m), count in table.items():
            p_g, p_m = (table[g, False] + table[g, True]) / total, (table[False, m] + table[True, m]) / total
            information += count / total * math.log(count / total / (p_g * p_m))
            entropy -= count / total * math.log(p_g)
    return 100 * information / entropy if entropy > 1e-12 else math.nan


def reference_file(folder, hyperparameters, train, test):
    """`hyperparameters` has a dict for each model."""
    entries = {
        str(number): {
            "hparams": {name: {"current_value": value} for name, value in settings.items()},
            "metrics": {"train_acc": train[number], "test_acc": test[number]},
        }
        for number, settings in enumerate(hyperparameters)
    }
    return write(folder / "model_configs.json", json.dumps(entries))


@pytest.mark.parametrize("metric", ["cmi", "cmi-v1"])
def test_equals_the_official_scorer_on_small_grids(tmp_path, metric):
    """The cases are random draws. Their scores are those of the starting kit's mutual_information{,_v2}.py."""
    cases = json.loads((ROOT / "tests/data/official-scores.json").read_text())
    for task, case in cases.items():
        cells = [dict(zip(case["grid"], cell, strict=True)) for cell in itertools.product(*case["grid"].values())]
        reference_file(tmp_path / "tasks" / task, cells, case["train_acc"], case["test_acc"])
        for name, measure in case["measures"].items():
            write(tmp_path / "values" / name / f"{task}.predict", json.dumps(dict(enumerate(measure["values"]))))
    scores = pgdl.score(tmp_path / "tasks", predictions=tmp_path / "values", metric=metric, permutations=0)
    assert len(scores) == 9
    for row in scores.itertuples():
        assert row.cmi == pytest.approx(cases[row.task]["measures"][row.measure][metric], abs=1e-7)


@pytest.mark.parametrize("metric", ["cmi", "cmi-v1"])
def test_equals_the_official_scorer_on_the_competitions_tasks(conformance, metric):
    root = conformance / "competition_scores"
    expected = json.loads((root / "expected.json").read_text())
    scores = pgdl.score(root, predictions=root / "predictions", metric=metric, permutations=0)
    assert len(scores) == 10
    for row in scores.itertuples():
        assert row.cmi == pytest.approx(expected[row.measure][row.task][metric], abs=1e-8)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**31), st.integers(3, 14), st.integers(0, 4), st.booleans())
def test_equals_a_plain_loop_on_ragged_grids_with_ties(seed, count, hyperparameters, mirrored):
    rng = np.random.default_rng(seed)
    reference = reference_for(rng.integers(0, 3, (count, hyperparameters)), rng.integers(0, 6, count) / 8)
    gaps, values = reference.target("gap"), rng.integers(0, 5, count)
    scorer = Scorer(reference, gaps, "cmi" if mirrored else "cmi-v1")
    assert all(len(names) < max(1, hyperparameters) for names in scorer.sets)
    expected = [plain_cmi(reference.groups(names), gaps, values, mirrored) for names in scorer.sets]
    np.testing.assert_allclose(scorer.by_set(values), expected, atol=1e-9)


def test_blind_to_direction_and_tau_is_not():
    gaps = np.random.default_rng(0).random(16)
    scorer = TaskScorer("t", reference_for(full_grid(2, 2, 2, 2), gaps))
    up, down = (scorer({str(i): sign * gap for i, gap in enumerate(gaps)}) for sign in (1, -1))
    assert (up.cmi, up.tau, down.tau, up.p_value) == pytest.approx((100, 1, -1, 1 / 1001))
    assert down.cmi > down.chance_95


def test_values_that_would_collide_as_joined_strings_are_distinct():
    assert len(set(reference_for([[1, 11], [11, 1]], [0.1, 0.2]).groups(["h0", "h1"]))) == 2


def test_a_random_search_does_not_score_100_for_everything():
    rng = np.random.default_rng(0)
    scorer = TaskScorer("t", reference_for(rng.random((30, 3)), rng.random(30)), permutations=0)
    assert scorer({str(i): value for i, value in enumerate(rng.random(30))}).cmi < 15


@pytest.mark.parametrize("seed", range(4))
def test_a_binned_search_and_its_resamples_equal_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    settings = np.column_stack([rng.random(24), rng.integers(0, 40, 24), rng.integers(0, 2, 24)])
    reference = with_bins(reference_for(settings, rng.random(24)))
    assert list(reference.positions) == ["h0", "h1"]
    gaps, values, copies = reference.target("gap"), rng.integers(0, 9, 24), rng.multinomial(24, [1 / 24] * 24)
    scorer, drawn = Scorer(reference, gaps), np.repeat(np.arange(24), copies)
    resample = [(drawn[a], drawn[b]) for a, b in np.ndindex(24, 24) if a == b or drawn[a] != drawn[b]]

    def plain(names, pairs=None):
        continuous = [settings[:, int(name[1])] for name in names if name != "h2"]
        return plain_cmi(reference.groups(names), gaps, values, True, continuous, pairs)

    np.testing.assert_allclose(scorer.by_set(values), [plain(names) for names in scorer.sets], atol=1e-9)
    assert scorer.resampled(values, copies[None]) == pytest.approx([min(plain(s, resample) for s in scorer.sets)])


@pytest.mark.parametrize("count", [30, 100])
def test_following_the_learning_rate_earns_nothing_in_a_random_search(count):
    scores = random_search.simulate(count, searches=5, permutations=100)
    assert random_search.uncontrolled(count, searches=5)["the learning rate"] > 25
    assert all(score.cmi <= score.chance for score in scores["the learning rate"])
    assert np.mean([score.cmi for score in scores["the learning rate, with noise"]]) < 6
    assert all(score.cmi > 25 and score.p_value < 0.02 for score in scores["the gap, with noise"])


def test_bins_are_of_equal_size_and_grids_get_none():
    rates = [f"{rate:.3g}" for rate in np.geomspace(1e-4, 1, 90)] + ["null"] * 10
    search = with_bins(reference_for(list(zip(rates, np.arange(100) % 2, strict=True)), np.zeros(100)))
    assert search.bins() == {"h0": ["0.0001 to 0.00201", "0.00223 to 0.0448", "0.0497 to 1", "null"]}
    assert sorted(Counter(search.hyperparameters["h0"]).values()) == [10, 30, 30, 30]
    for grid in (full_grid(20, 2, 2), full_grid(20, 2, 2)[7:], full_grid(12, 2)[1:], full_grid(5, 5, 5)[::7]):
        assert with_bins(reference_for(grid, np.zeros(len(grid)))).positions == {}


def test_spellings_of_one_value_are_one_level(tmp_path):
    alike = [
        ["Adam", " adam", "ADAM"],
        [0.001, "1e-3", "1E-03", float(np.float32(0.001))],
        [8, 8.0, "8", "+8", "08"],
        [True, "True", "TRUE"],
        [None, "None", "null"],
        [[64, "ReLU"], [64.0, "relu"]],
        [1],
        [12345678],
        [12345679],
    ]
    spellings = [{"setting": value} for level in alike for value in level]
    reference = read_reference(reference_file(tmp_path, spellings, [1] * 30, [0.5] * 30))
    assert reference.groups(["setting"]).tolist() == [number for number, level in enumerate(alike) for _ in level]


def test_missing_values_and_equal_gaps():
    scorer = TaskScorer("t", reference_for(full_grid(2, 2, 2), np.arange(8) / 10))
    score = scorer({str(i): i or None for i in range(8)})
    assert (score.cmi, score.missing, score.partial, score.counted) == (pytest.approx(100), 1, True, 0)
    flat = TaskScorer("t", reference_for(full_grid(2, 2, 2), np.zeros(8)))({str(i): i for i in range(8)})
    assert flat.cmi is None
    assert "same gap" in flat.note


def test_correlations_equal_plain_loops():
    rng, grid = np.random.default_rng(1), full_grid(2, 3, 4, 4)
    gaps, values = rng.random(len(grid)) / 4, rng.integers(0, 20, len(grid))
    reference = reference_for(grid, gaps)

    def agreement(i, j):
        return np.sign(values[i] - values[j]) * np.sign(gaps[i] - gaps[j])

    pairs = list(itertools.combinations(range(len(grid)), 2))
    assert kendall_tau(values, gaps) == pytest.approx(np.mean([agreement(*pair) for pair in pairs]))
    environments, by_axis = defaultdict(list), defaultdict(list)
    for i, j in pairs:
        if len(axes := np.flatnonzero(grid[i] != grid[j])) == 1:
            by_axis[f"h{axes[0]}"].append(agreement(i, j))
            weight = max(0, max(0, 1 - 2 * math.exp(-10_000 * (gaps[i] - gaps[j]) ** 2 / 2)) ** 2 - 0.5)
            environments[axes[0], grid[i, axes[0]], grid[j, axes[0]]].append((weight, (1 - agreement(i, j)) / 2))
    assert tau_by_hyperparameter(values, gaps, reference) == pytest.approx({k: np.mean(v) for k, v in by_axis.items()})
    tables = [np.array(rows).T for rows in environments.values()]
    losses = [w @ loss / w.sum() for w, loss in tables if w.sum() ** 2 / (w @ w) >= 12]
    found = robust_sign_error(values, gaps, reference)
    assert (found.worst, found.mean, found.environments) == pytest.approx((max(losses), np.mean(losses), len(losses)))


@pytest.mark.parametrize("noise", [0.3, 1.0, 100])
def test_intervals_cover_and_equal_measures_tie_in_simulation(noise):
    scores, ties = simulate((3, 2, 2, 2, 2), noise, 100, 100)
    assert coverage(scores) >= 0.9
    assert np.mean(ties) >= 0.9
    assert np.mean([score.high - score.low for score in scores]) < 7 * np.std([score.cmi for score in scores])
    if noise == 100:
        assert 0.01 <= np.mean([score.p_value <= 0.05 for score in scores]) <= 0.1
