"""Names the operators at fault, by replaying each on the device's own inputs. docs/diagnosis.md has the method."""
