"""What the user wrote, which supplies the goldens and the graph."""
