"""Errors, the configuration base, JIT decorators, array types, the field of view and atomic writes."""
