"""Tests of smaller models within larger ones, and stepwise selection."""
