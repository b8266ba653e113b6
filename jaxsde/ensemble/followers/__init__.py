"""What follows a path through every step, and between its steps, inside the time loop."""
