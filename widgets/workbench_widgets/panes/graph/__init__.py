"""The loop nest, as a graph to click on."""
