"""A generated site whose log has lost something known, for trying the main job."""
