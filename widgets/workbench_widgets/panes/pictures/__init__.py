"""The Pictures tab of the code pane."""
