"""Save examples again as the current format's fixtures: python tests/report/write_fixtures.py [NAME ...]

Without names it rewrites those that exist. The fixtures of a version that has been released must stay as they are.
"""

import json
import sys
from pathlib import Path

from conftest import EXAMPLES, flattened, made

from estimand.report.saved import VERSION

folder = Path(__file__).with_name(f"version_{VERSION}")
folder.mkdir(exist_ok=True)
for stem in sys.argv[1:] or [file.stem for file in folder.glob("*.json")]:
    name, file = stem.replace("_", " "), folder / f"{stem.replace(' ', '_')}.json"
    made(name).save(file)
    # The answers come from the result that was saved, so that the test compares a loaded result with its original.
    file.with_suffix(".txt").write_text(json.dumps(flattened(EXAMPLES[name].ask(made(name)))[:6].tolist()) + "\n")
