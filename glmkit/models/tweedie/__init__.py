"""The Tweedie family with its power estimated."""
