from tests.release.surface import pinned, surface


def test_nothing_that_was_released_is_gone_or_changed():
    assert sorted(pinned() - surface()) == []


def test_whatever_is_new_was_added_on_purpose():
    assert sorted(surface() - pinned()) == [], "to release these: python -m tests.release.surface"
