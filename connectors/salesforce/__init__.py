"""Salesforce objects, as targets."""
