"""Requests to page views, and page views to sessions."""
