"""From sessions to segments: the Model, learning, reconciling, lasting ids and profiles."""
