"""X-ray tubes, materials, detectors and dose."""
