"""What is behind `streamclust cluster`: one method, run once on a file."""
