"""C, CUDA and OpenCL text from lowered launches, with a map from each line to its loops."""
