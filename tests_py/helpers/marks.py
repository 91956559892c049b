"""Marks that several test files share."""

import pytest

# For a test of host memory, or one in child processes of something that no backend takes part in.
# On a GPU each child would spend seconds on opening a context, and show nothing more.
cpu_only = pytest.mark.parametrize("device", ["cpu"], indirect=True)
gpu_only = pytest.mark.parametrize("device", ["cuda"], indirect=True)
