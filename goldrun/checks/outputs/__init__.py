"""Judges an output by what it is: its parts, its steps, the choices behind it. docs/gates.md has the rules."""
