"""Calculates workbooks, as ``recalc.py`` in a sandbox that has formulon, or here."""

from pathlib import Path

FOLDER = Path(__file__).parent
"""Give it to a sandbox as an input. With ``BASH_ENV`` naming its ``bash_env.sh``, ``python -m recalc`` works there."""
