"""Agreeing on the columns, their levels and their bins, and finding where a site differs."""
