"""Sales tax, with a fault for the agent to fix."""

RATE = 0.19


def tax(amount: float) -> float:
    """Return the tax on an amount, in whole cents."""
    return amount * RATE
