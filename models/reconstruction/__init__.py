"""From sinograms to the images that a radiologist sees."""
