"""The test that fails until the agent has done its work."""

import unittest

from tax import tax


class TaxTest(unittest.TestCase):
    """Tests of tax."""

    def test_whole_cents(self) -> None:
        """Fractions of a cent are rounded."""
        self.assertEqual(tax(9.99), 1.9)
