"""Writes the dashboards' JSON: generate.py [FOLDER], by default the `dashboards` beside it."""

import json
import sys
from pathlib import Path

import fleet
import job
from grafana_foundation_sdk.cog.encoder import JSONEncoder


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("dashboards")
    for builder in (fleet.build(), job.build()):
        dashboard = json.loads(JSONEncoder().encode(builder.build()))
        for number, panel in enumerate(dashboard["panels"], start=1):
            panel["id"] = number
        text = json.dumps(dashboard, indent=2, sort_keys=True)
        (folder / f"{dashboard['uid']}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
