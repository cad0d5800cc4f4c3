"""Measures, and the ways in which they come: installed, as files, or as submissions of 2020."""
