"""The competitor's tools: tune, profile, sanitize, bundle, new and the check of a problem."""
