"""An analyst's agent sums up a folder that it can only read, and hands back a file."""

from client import serve

LOAD = """
import collections, csv
totals = collections.Counter()
for order in csv.DictReader(open("data/orders.csv")):
    totals[order["region"]] += float(order["amount"])
"""

SAVE = """
with open("totals.csv", "w", newline="") as file:
    csv.writer(file).writerows(sorted(totals.items()))
"""


def main() -> None:
    """Run the example."""
    with serve("analyst") as agent:
        agent.call("run_code", code=LOAD).check()
        print(agent.call("run_code", code="totals.most_common(1)").check())
        print("changing the data:", agent.call("run_command", command="rm data/orders.csv").status)
        agent.call("run_code", code=SAVE).check()
        agent.call("export_files", paths=["totals.csv"]).check()
        print((agent.folder / "results" / "totals.csv").read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()
