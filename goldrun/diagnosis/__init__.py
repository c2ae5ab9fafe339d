"""Names the operators at fault, by replaying each on the device's own inputs. docs/find-the-fault.md has the method."""
