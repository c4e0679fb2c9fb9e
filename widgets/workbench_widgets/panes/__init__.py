"""A folder for each pane. Its Python handles messages and works out a view, which its JavaScript and CSS draw."""
