"""The PTransforms: thin wrappers over the layers that do not import Beam."""

from tfr_beam.transforms import coders as coders  # Importing it registers them.
