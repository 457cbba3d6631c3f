"""PNG, JPEG, BMP, GIF and PNM."""
