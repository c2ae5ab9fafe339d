"""The runtime for Intel's OpenVINO: its settings, its engine and the reader of its profile."""
