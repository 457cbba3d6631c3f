"""Finding the images and masks in a folder or a manifest, and pairing them."""
