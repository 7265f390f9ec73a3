"""Users' files as messages: JSON Lines as they are, and tables row by row."""
