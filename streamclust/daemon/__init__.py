"""What surrounds the engine: loops, stored state, outputs, HTTP and metrics."""
