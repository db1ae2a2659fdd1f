"""From a recipe and data to a frozen record, and predictions from it."""
