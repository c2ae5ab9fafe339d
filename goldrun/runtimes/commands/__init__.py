"""Any toolchain in two commands: one that converts on the host, and one that runs on the device."""
