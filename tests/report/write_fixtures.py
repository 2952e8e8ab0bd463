"""Save examples as the current format's fixtures: python tests/report/write_fixtures.py NAME ...

The fixtures of a version that has been released must stay as they are.
"""

import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from conftest import EXAMPLES, flattened
from kept import KEPT

from estimand.report.saved import VERSION, save

folder = Path(__file__).with_name(f"version_{VERSION}")
folder.mkdir(exist_ok=True)
for stem in sys.argv[1:]:
    name, file = stem.replace("_", " "), folder / f"{stem.replace(' ', '_')}.json"
    example = (EXAMPLES | KEPT)[name]
    save(result := example.make(), file)
    # The answers come from the result that was saved, so that the test compares a loaded result with its original.
    answers = flattened(example.ask(result))[: None if name in KEPT else 6]
    file.with_suffix(".txt").write_text(json.dumps(answers.tolist()) + "\n")
