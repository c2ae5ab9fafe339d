"""Judges an output by what it is: its parts, its steps, the choices behind it. See docs/decide-what-passes.md."""
