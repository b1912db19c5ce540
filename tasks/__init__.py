"""What a step does: build a plan, write it, settle the state."""
