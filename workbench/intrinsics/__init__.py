"""Instructions that do a small loop nest at once."""
