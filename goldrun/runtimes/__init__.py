"""Apps, and the stage that builds them."""
