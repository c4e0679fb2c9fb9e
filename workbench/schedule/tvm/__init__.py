"""TVM's traces, in and out."""
