"""Prices for a small wholesale shop. Amounts are whole cents."""
