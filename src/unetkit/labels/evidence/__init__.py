"""What the pixels and the names in masks show, from which a label record is proposed."""
