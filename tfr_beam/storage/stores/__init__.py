"""The services that can stand behind a path's scheme. Each takes its credentials and settings from Beam."""
