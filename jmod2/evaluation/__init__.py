"""Metrics, batches of simulated flights, the preflight check and replay."""
