"""What several panes use: keys, numbers and steps in words, highlighting, Graphviz, and the page's building blocks."""
