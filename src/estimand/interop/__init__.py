"""Adapters to other libraries. They hold no statistics."""
