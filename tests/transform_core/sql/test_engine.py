import subprocess
import sys


def test_duckdb_draws_no_progress_bar_in_interactive_python():
    program = """
from transform_core.sql.engine import connect
print(connect().sql("SELECT current_setting('enable_progress_bar')").fetchall())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[(False,)]\n"
