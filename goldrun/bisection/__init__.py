"""What `goldrun bisect` searches through, what it looks for, and which commit or release it tries next."""
