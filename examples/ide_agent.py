"""A coding agent fixes a failing test in a copy of the project, then applies the change."""

from client import serve

TESTS = "python3 -B -m unittest"


def main() -> None:
    """Run the example."""
    with serve("ide_agent") as agent:
        print("tests before:", agent.call("run_command", command=TESTS, cwd="app").status)
        agent.call(
            "edit_file",
            path="app/tax.py",
            old_text="amount * RATE",
            new_text="round(amount * RATE, 2)",
        ).check()
        print("tests after:", agent.call("run_command", command=TESTS, cwd="app").status)

        print("rm:", agent.call("run_command", command="ls && rm app/test_tax.py").status)
        rewrite = agent.call("write_file", path="app/migrations/0001.sql", content="")
        print("editing a migration:", rewrite.status)

        source = agent.folder / "app" / "tax.py"
        print(agent.call("review_changes").check())
        print("on the host before:", "round" in source.read_text(encoding="utf-8"))
        agent.call("apply_changes").check()
        print("on the host after:", "round" in source.read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()
