"""What a call returns, and how it reads and looks."""
