"""Importers for user-supplied images, tables and codes."""
