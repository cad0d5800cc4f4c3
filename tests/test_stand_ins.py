import numpy as np
import pytest
import scipy.ndimage

import pgdl
from pgdl_measures import stand_ins
from pgdl_measures.holdout.synthetic import synthetic_holdout

RNG = np.random.default_rng(0)


def test_only_classes_that_look_alike_in_a_mirror_are_mirrored():
    data = pgdl.load_data("fashion-small")
    classes = [data.x[members] for members in data.class_members()]
    mirrored = [stand_ins._mirrors_look_alike(x, stand_ins._apart(x, x)) for x in classes]
    assert (mirrored[0], mirrored[2], mirrored[7], mirrored[9]) == (True, True, False, False)  # two tops, two shoes


def test_a_blend_keeps_the_variance_of_the_class():
    data = pgdl.Data(RNG.normal(3, 2, (300, 200)).astype(np.float32), np.arange(300) % 2)
    made = stand_ins.stand_ins(data, 600)
    assert (made.x.mean(), made.x.std()) == pytest.approx((3, 2), rel=0.05)
    np.testing.assert_array_equal(made.y, np.tile(data.y, 2))


def test_restyling_gives_the_partners_statistics_and_keeps_the_picture():
    x, partners = scipy.ndimage.gaussian_filter(RNG.random((2, 5, 16, 16, 3)), (0, 0, 1, 1, 0))
    matched, toned = stand_ins._histogram(x, partners), stand_ins._tone(x, 2 * partners)
    np.testing.assert_allclose(*(np.sort(images.reshape(5, -1, 3), axis=1) for images in (matched, partners)))
    np.testing.assert_allclose(toned.mean(axis=(1, 2)), 2 * partners.mean(axis=(1, 2)))
    assert np.corrcoef(x[0, ..., 0].ravel(), matched[0, ..., 0].ravel())[0, 1] > 0.95


def test_photos_take_a_classmates_light_and_keep_their_details():
    photos = scipy.ndimage.gaussian_filter(RNG.random((60, 16, 20, 3), np.float32), (0, 1, 1, 0), mode="wrap")
    for data, sort in ((pgdl.Data(photos, np.arange(60) % 2), "photos"), (pgdl.load_data("fashion-small"), "objects")):
        assert stand_ins._sort_of(data, stand_ins._ImageAxes(data.shape)) == sort
    change = stand_ins._relight(photos[:30], photos[30:] + 1) - photos[:30]
    assert change.mean() == pytest.approx(1, abs=0.01)
    assert np.diff(change, axis=1).std() < np.diff(photos, axis=1).std() / 5


def test_examples_that_are_sorted_by_class_get_stand_ins_alike():
    data = pgdl.load_data("fashion-small").sample(150)
    data = data.take(np.argsort(data.y))
    np.testing.assert_array_equal(np.bincount(stand_ins.stand_ins(data, 270).y), 2 * np.bincount(data.y))


def test_the_seeds_of_a_ranking_share_one_runs_stand_ins():
    model, data = "fashion-small/model_0", pgdl.load_data("fashion-small")
    ranking = pgdl.rank(model, "fashion-small", debug=True)
    assert ranking.attrs["measures"] == ["synthetic-holdout:predict=error"]
    assert ranking.attrs["provenance"]["measures"]["synthetic-holdout:predict=error"]["parameters"]["effort"] == 1 / 3
    whole = synthetic_holdout(pgdl.load_network(model), data, predict="error")
    assert ranking.error[0] == pytest.approx(whole, abs=0.015)
    assert pgdl.rank(model, "fashion-small", repeats=1, debug=True).error[0] == pytest.approx(whole)


@pytest.mark.parametrize("arrange", [lambda x: x[..., 0], lambda x: np.moveaxis(x, -1, 1)])
def test_the_layout_of_images_does_not_matter(arrange):
    data = pgdl.load_data("fashion-small").sample(100)
    other = stand_ins.stand_ins(pgdl.Data(arrange(data.x), data.y), 400)
    np.testing.assert_allclose(other.x, arrange(stand_ins.stand_ins(data, 400).x), atol=1e-5)


def test_it_tracks_the_gap_on_the_bundled_task():
    scores = pgdl.score(measures=[synthetic_holdout, "dbi-mixup"], debug=True)
    assert scores.p_value[0] < 0.01
    assert scores.tau[0] > 0.4
    assert scores.cmi[0] > scores.cmi[1]
