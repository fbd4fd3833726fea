"""Token routing for mixture-of-experts layers."""
