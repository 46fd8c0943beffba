import pytest

from cellblock.core.cells import split_cells


@pytest.mark.parametrize(
    "script, cells",
    [
        ("a\n# %%\nb\n", ("a", "b")),
        ("# %% First\r\na\r\n#%%\r\nb", ("a", "b")),
        ("# %% [markdown]\n# Words\n# %%\n%%bash\nls\n# %%\n\n", ("%%bash\nls",)),
        (
            "a  # %% not a marker\n# %%time is a magic",
            ("a  # %% not a marker\n# %%time is a magic",),
        ),
    ],
)
def test_a_script_splits_at_its_markers(script, cells):
    assert split_cells(script) == cells
