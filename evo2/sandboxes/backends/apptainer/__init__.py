"""Sandboxes from images with no daemon and no root, through Apptainer."""
