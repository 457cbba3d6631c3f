"""One module defines each network architecture."""
