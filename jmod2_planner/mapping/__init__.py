"""Sparse voxel storage, the distance field and OctoMap's formats."""
