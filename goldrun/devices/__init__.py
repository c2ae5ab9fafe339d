"""Devices, and the stage that puts a build on one."""
