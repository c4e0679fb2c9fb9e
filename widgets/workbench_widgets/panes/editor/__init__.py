"""The forms for what is picked, with refusals and their fixes."""
