"""One loop; a recipe supplies the step."""
