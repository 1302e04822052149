"""An agent works on sensitive records, and a file leaves only when the operator allows it.

What the code prints still goes to the model.
"""

import json
import subprocess

from client import serve

SUMMARIZE = """
import csv, statistics
stays = list(csv.DictReader(open("records/stays.csv")))
with open("summary.csv", "w") as file:
    for ward in sorted({stay["ward"] for stay in stays}):
        days = [int(stay["days"]) for stay in stays if stay["ward"] == ward]
        print(ward, statistics.fmean(days), sep=",", file=file)
"""


def operator(*arguments: str) -> str:
    """Run one of the operator's commands, which an agent has no way to."""
    return subprocess.check_output(["glovebox", *arguments], encoding="utf-8")


def main() -> None:
    """Run the example."""
    with serve("clean_room") as agent:
        agent.call("run_code", code=SUMMARIZE).check()
        agent.call("search_files", path="records", pattern="Ada Example").check()
        print("checkpoint:", agent.call("checkpoint", name="copy").status)
        access = agent.call("request_access", hosts=["example.com"], reason="to upload")
        print("asking for a host:", access.status)

        refusal = agent.call("export_files", paths=["summary.csv"])
        print("export:", refusal.status)
        for request in json.loads(operator("approvals", "list", "--json")):
            if request["id"] in refusal.text:
                print(operator("approvals", "allow", request["id"]), end="")
        print("export once approved:", agent.call("export_files", paths=["summary.csv"]).status)
        print((agent.folder / "released" / "summary.csv").read_text(encoding="utf-8"))
    print("a patient's name in the log:", "Ada Example" in operator("audit", "log", "--json"))


if __name__ == "__main__":
    main()
