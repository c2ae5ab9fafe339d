"""The toolchains that build a model or a program and execute it. All that is particular to one is in its folder."""
