import ewald


def test_the_engine_starts_at_first_use():
    assert ewald.statistics()["workers"] == dict(zip(("cpu", "cuda"), ewald.workers(), strict=True))
