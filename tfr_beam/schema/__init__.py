"""Schemas: loading them, feature specs, the column layout that they give, and inference."""
