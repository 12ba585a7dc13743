"""Seeded worlds, a renderer, and a multirotor with imperfect sensors."""
