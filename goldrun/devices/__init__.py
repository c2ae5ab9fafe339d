"""The kinds of device (local, ssh, command and adc), and the site that deploys and runs a build on one."""
