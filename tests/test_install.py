"""What a user's environment must not break."""

import os
import re
import subprocess
import sys
from pathlib import Path

import estimand as es

SOURCE = Path(es.__file__).parent

NOWHERE_TO_WRITE = """
import importlib, pkgutil, tempfile
import estimand.numerics

def refuse(*args, **options):
    raise OSError(30, "Read-only file system")

tempfile.TemporaryFile = refuse  # how Numba tests each place for its cache
for module in pkgutil.iter_modules(estimand.numerics.__path__):
    importlib.import_module(f"estimand.numerics.{module.name}")
print(estimand.numerics.compiled.compiled()(lambda x: 2 * x)(21))
"""


def test_compiled_loops_need_no_writable_folder(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(NOWHERE_TO_WRITE)
    environment = os.environ | {"PYTHONPATH": str(SOURCE.parent)}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert (done.stdout.strip(), done.stderr) == ("42", "")


def test_no_loop_asks_numba_for_a_cache_itself():
    assert [path.name for path in SOURCE.rglob("*.py") if re.search(r"jit\(.*cache=", path.read_text("utf-8"))] == []
