"""The untrusted side: imports a submission and calls it. The judge believes nothing it says."""
