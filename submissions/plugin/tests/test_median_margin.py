from pgdl_plugin_median_margin import median_margin

import pgdl


def test_conforms():
    checks = pgdl.check_measure(median_margin)
    assert checks.passed.all(), checks.to_string()
