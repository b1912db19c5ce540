"""Ecommerce Standards Documents, as targets."""
